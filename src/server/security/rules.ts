// What each request needs. A code that is not here is denied to everyone.
//
// A rule reads the request just as its handler does, and never the broker's state, so that a denial does not
// tell what exists. What only a handler can know, it asks `exchange.access`: the topic of the message at a
// position, whether a send would create its topic, where a dead letter returns to, and what a list may show.
import * as z from 'zod';
import { quote } from '../../model/errors.ts';
import { TEMPLATE_TOPIC } from '../../model/names.ts';
import { CALL_CODES, type CallName } from '../../protocol/remoting/calls.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import type { Exchange } from '../remoting/exchange.ts';
import { heartbeatOf, lockRequestOf } from '../remoting/rocketmq/membership.ts';
import { SHORT_NAMES } from '../remoting/rocketmq/send.ts';
import { checked, jsonBodyOf } from '../service/calls.ts';
import type { Kind } from './access.ts';
import type { Right } from './settings.ts';

/** Throws unless `exchange.access` may make the request. */
export type Rule = (exchange: Exchange) => void;

const anyAccount: Rule = () => {};

const brokerAdmin: Rule = ({ access }) => {
  if (!access.isAdmin) throw access.denial('is not an admin of the broker');
};

/** A session names no topic, and its id is a random one that no request shows. */
const anyWriter: Rule = ({ access }) => {
  if (!access.isAllowedSomewhere('write', 'topic') && !access.isAllowedSomewhere('write', 'group'))
    throw access.denial('lacks the right "write" on any topic');
};

function field(name: string, right: Right, kind: Kind): Rule {
  return (exchange) => exchange.access.check(right, kind, exchange.text(name));
}

/** For our calls, whose bodies have `topic` and `group`. */
function body(rights: { topic?: Right; group?: Right }): Rule {
  const needs = Object.entries(rights) as [Kind, Right][];
  const schema = z.object(Object.fromEntries(needs.map(([kind]) => [kind, z.string()])));
  return (exchange) => {
    const names = checked(schema, jsonBodyOf(exchange));
    for (const [kind, right] of needs) exchange.access.check(right, kind, names[kind]!);
  };
}

function both(first: Rule, second: Rule): Rule {
  return (exchange) => {
    first(exchange);
    second(exchange);
  };
}

const topicReader = field('topic', 'read', 'topic');
const topicAdmin = field('topic', 'admin', 'topic');
const groupReader = field('consumerGroup', 'read', 'group');
/** Even a pull or a read of the offset subscribes the group to the topic. */
const stockConsumer = both(topicReader, field('consumerGroup', 'write', 'group'));
const consumer = body({ topic: 'read', group: 'write' });

const route: Rule = (exchange) => {
  const topic = exchange.text('topic');
  const { access } = exchange;
  if (topic !== TEMPLATE_TOPIC && !access.canSee('topic', topic))
    throw access.denial(`has no right on the topic ${quote(topic)}`);
};

const heartbeat: Rule = (exchange) => {
  for (const { groupName, subscriptionDataSet } of heartbeatOf(exchange).consumerDataSet ?? []) {
    exchange.access.check('write', 'group', groupName);
    for (const { topic } of subscriptionDataSet ?? []) exchange.access.check('read', 'topic', topic);
  }
};

const locker: Rule = (exchange) => {
  const { consumerGroup, mqSet } = lockRequestOf(exchange);
  exchange.access.check('write', 'group', consumerGroup);
  for (const { topic } of mqSet) exchange.access.check('read', 'topic', topic);
};

/** The broker sends `membersChanged`, and does not take it. */
type RequestName = Exclude<keyof typeof RequestCode, 'membersChanged'>;

const REQUEST_RULES: Readonly<Record<RequestName, Rule>> = {
  route,
  clusterInfo: anyAccount,
  topicList: anyAccount,
  getSetting: anyAccount,
  putSetting: field('key', 'admin', 'topic'),
  deleteSetting: field('key', 'admin', 'topic'),

  send: field('topic', 'write', 'topic'),
  sendCompact: field(SHORT_NAMES.topic, 'write', 'topic'),
  sendBatch: field(SHORT_NAMES.topic, 'write', 'topic'),
  sendSequenced: field('topic', 'write', 'topic'),

  heartbeat,
  // It reaches only the members on the asker's own connection.
  unregister: anyAccount,
  members: groupReader,
  lock: locker,
  unlock: locker,
  pull: stockConsumer,
  litePull: stockConsumer,
  readOffset: stockConsumer,
  commitOffset: stockConsumer,
  sendBack: field('group', 'write', 'group'),
  fetchLanes: consumer,

  minOffset: topicReader,
  maxOffset: topicReader,
  offsetAtTime: topicReader,
  oldestStoreTime: topicReader,
  findByKey: topicReader,
  fetchByPosition: anyAccount,

  topicConfig: topicReader,
  topicOffsets: topicReader,
  groupsOfTopic: topicReader,
  groupProgress: groupReader,
  groupConnections: groupReader,
  updateTopic: topicAdmin,
  deleteTopicInBroker: topicAdmin,
  deleteTopicInNameServer: topicAdmin,
  resetOffsets: both(topicReader, field('group', 'admin', 'group')),
  statistics: brokerAdmin,

  // Refused by name, whoever asks.
  endTransaction: anyAccount,
  assignQueues: anyAccount,
  setConsumeMode: anyAccount,
  pop: anyAccount,
  checkFilter: anyAccount,
};

const CALL_RULES: Readonly<Record<CallName, Rule>> = {
  describeCluster: anyAccount,
  openProducer: anyWriter,
  closeProducer: anyWriter,

  joinGroup: consumer,
  leaveGroup: consumer,
  settleLanes: consumer,
  lockQueues: consumer,
  commitQueues: consumer,
  failQueue: consumer,

  listTopics: anyAccount,
  describeTopic: body({ topic: 'read' }),
  createTopic: body({ topic: 'admin' }),
  configureTopic: body({ topic: 'admin' }),
  resizeTopic: body({ topic: 'admin' }),
  deleteTopic: body({ topic: 'admin' }),

  listGroups: anyAccount,
  describeGroup: body({ group: 'read' }),
  resetGroup: body({ topic: 'read', group: 'admin' }),
  previewReset: body({ topic: 'read', group: 'admin' }),
  deleteGroup: body({ group: 'admin' }),

  explainKey: body({ topic: 'read', group: 'read' }),
  listKeys: body({ topic: 'read', group: 'read' }),
  retryKey: body({ topic: 'read', group: 'admin' }),
  skipKey: body({ topic: 'read', group: 'admin' }),

  listDeadLetters: body({ group: 'read' }),
  redriveDeadLetters: body({ group: 'admin' }),
  purgeDeadLetters: body({ group: 'admin' }),
};

function byCode<Name extends string>(
  rules: Readonly<Record<Name, Rule>>,
  codes: Readonly<Record<NoInfer<Name>, number>>,
): [number, Rule][] {
  return (Object.keys(rules) as Name[]).map((name) => [codes[name], rules[name]]);
}

export const RULES: ReadonlyMap<number, Rule> = new Map([
  ...byCode(REQUEST_RULES, RequestCode),
  ...byCode(CALL_RULES, CALL_CODES),
]);
