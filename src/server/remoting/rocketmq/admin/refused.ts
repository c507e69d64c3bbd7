// RocketMQ's admin requests that have no meaning here. A refusal names the feature, and what takes its place.
import { OrderMqError } from '../../../../model/errors.ts';

const REFUSED: readonly (readonly [codes: readonly number[], feature: string, instead?: string])[] = [
  [[25, 318], 'changing settings while it runs', 'Restart it with other flags'],
  [[205, 327], 'taking a broker out of the routes, which would move keys', 'Make its topics read-only'],
  [[306, 316, 329], 'cleaning its store on request', 'Retention does that'],
  [[353], 'forbidding a topic to one group', "Change its account's rights"],
  [[354, 355], 'RocksDB stores'],
  [[513], 'static topics', 'Resize a topic with updateTopic'],
  [[902, 903], 'broker containers'],
  [[907, 908], "RocketMQ's replication", 'See "ordermq cluster status"'],
  [[1002, 1004, 1005, 1006, 1007, 1009, 1010, 1011], 'controllers', 'See "ordermq cluster status"'],
  [[2001, 2002, 2003], 'flow control of cold data'],
  [[2004], 'read-ahead modes'],
  [[3001, 3002, 3003, 3004, 3005], 'managing users over the network', 'They are in its accounts file'],
  [[3006, 3007, 3008, 3009, 3010], 'managing ACLs over the network', 'They are in its accounts file'],
  [[50, 51, 52, 53, 54], 'managing ACLs over the network', 'They are in its accounts file'],
  [[5001], 'timer engines'],
  [[200_056], 'pop consumption'],
  [[200_074, 200_075, 200_076, 200_077, 200_078, 200_079], 'lite topics'],
];

/** For a request that has no handler. */
export function codeUnsupported(code: number): OrderMqError {
  const [, feature, instead] = REFUSED.find(([codes]) => codes.includes(code)) ?? [];
  const what = feature ? `${feature} (request code ${code})` : `the request code ${code}`;
  return new OrderMqError('UNSUPPORTED', `ordermq does not support ${what}${instead ? `. ${instead}` : ''}`);
}
