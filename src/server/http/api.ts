// What the console can ask. Each call goes through `Admin` to the broker's own port, as its caller, so the
// broker's access rules decide and every shard is covered.
import * as z from 'zod';
import type { Admin } from '../../client/admin/admin.ts';
import type { LaneOptions } from '../../client/admin/options.ts';
import { OrderMqError } from '../../protocol/errors.ts';
import type { BrokerNode } from '../node/node.ts';
import { search, viewKey } from './key-view.ts';
import { viewGroup, viewOverview } from './overview.ts';

/** `input` is a GET's query, or a POST's JSON body. */
export type Call<Answer = unknown> = (admin: Admin, input: unknown, node: BrokerNode) => Promise<Answer>;

const topic = z.string();
const group = z.string();
const digits = z.string().regex(/^\d{1,16}$/, 'expected a whole number');
const lane = { topic, key: z.string().optional(), shard: z.string().optional(), queue: digits.optional() };

export const QUERIES = {
  overview: call({}, (admin, _, node) => viewOverview(admin, node)),
  topic: call({ topic }, (admin, input) => admin.describeTopic(input.topic)),
  group: call({ group }, (admin, input) => viewGroup(admin, input.group)),
  search: call({ text: z.string().min(1) }, (admin, input) => search(admin, input.text)),
  key: call(lane, (admin, input) => viewKey(admin, laneOf(input))),
  'dead-letters': call({ group }, (admin, input) => admin.listDeadLetters(input)),
  cluster: call({}, (admin) => admin.clusterStatus()),
};

export const ACTIONS = {
  retry: call({ ...lane, group }, (admin, input) => admin.retryKey({ ...laneOf(input), group: input.group })),
  skip: call({ ...lane, group, position: digits }, (admin, input) =>
    admin.skipKey({ ...laneOf(input), group: input.group, position: BigInt(input.position) }),
  ),
  redrive: call({ group }, (admin, input) => admin.redriveDeadLetters(input)),
  purge: call({ group }, (admin, input) => admin.purgeDeadLetters(input)),
  resize: call({ topic, queues: digits }, (admin, input) =>
    admin.resizeTopic(input.topic, Number(input.queues)),
  ),
};

function call<Shape extends z.ZodRawShape, Answer>(
  shape: Shape,
  run: (admin: Admin, input: z.output<z.ZodObject<Shape>>, node: BrokerNode) => Promise<Answer>,
): Call<Answer> {
  const schema = z.strictObject(shape);
  return async (admin, input, node) => {
    const parsed = schema.safeParse(input);
    if (parsed.success) return run(admin, parsed.data as z.output<z.ZodObject<Shape>>, node);
    const problems = parsed.error.issues.map(({ path, message }) => [...path, message].join(': '));
    throw new OrderMqError('INVALID_ARGUMENT', `Bad request. ${problems.join('; ')}`);
  };
}

function laneOf({
  topic,
  key,
  shard,
  queue,
}: z.output<z.ZodObject<typeof lane>>): Omit<LaneOptions, 'group'> {
  if (queue === undefined) return { topic, key };
  const queueId = Number(queue);
  return { topic, key, queue: shard === undefined ? queueId : { brokerName: shard, queueId } };
}
