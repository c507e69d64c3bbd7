// Node's gRPC clients under a test's control. support/grpc-clients.ts describes each command.
import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { inspect } from 'node:util';
import rocketmq from 'rocketmq-client-nodejs';
import definitions from 'rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js';

const { ConsumeResult, FilterExpression, Producer, PushConsumer, SimpleConsumer } = rocketmq;
const { FilterType, TransactionResolution } = definitions;

const clients = new Map();
const questions = new Map();
/** By the consumer's name and the message's id. */
const received = new Map();

const print = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

const describe = (message) => ({
  id: message.messageId,
  body: message.body.toString(),
  key: message.messageGroup || undefined,
  tag: message.tag || undefined,
  properties: Object.fromEntries(message.properties),
  attempt: message.deliveryAttempt,
});

const ask = (channel, message) =>
  new Promise((resolve) => {
    const ticket = randomUUID();
    questions.set(ticket, resolve);
    print({ channel, event: { ticket, message: describe(message) } });
  }).then((answer) => answer.toUpperCase());

async function start(Client, { name, endpoints, credentials }, options) {
  const sessionCredentials = credentials && {
    accessKey: credentials.accessKey,
    accessSecret: credentials.secretKey,
  };
  const client = new Client({ endpoints, namespace: '', sessionCredentials, ...options });
  await client.startup();
  clients.set(name, client);
}

const subscription = ({ group, topic, filter, isSql }) => ({
  consumerGroup: group,
  subscriptions: new Map([[topic, new FilterExpression(filter, isSql ? FilterType.SQL : FilterType.TAG)]]),
});

const COMMANDS = {
  startProducer(plan) {
    const check = async (message) =>
      TransactionResolution[await ask(plan.name, message)] ??
      TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED;
    return start(Producer, plan, { topic: plan.topic, checker: { check } });
  },
  startPushConsumer(plan) {
    const consume = async (message) => ConsumeResult[await ask(plan.name, message)];
    return start(PushConsumer, plan, { ...subscription(plan), messageListener: { consume } });
  },
  startSimpleConsumer: (plan) =>
    start(SimpleConsumer, plan, { ...subscription(plan), awaitDuration: plan.awaitMs }),

  async send({ topic, body, key, tag, properties, deliverAtMs, transaction: ending }, producer) {
    const message = {
      topic,
      tag,
      body: Buffer.from(body),
      messageGroup: key,
      properties: new Map(Object.entries(properties)),
      deliveryTimestamp: deliverAtMs && new Date(deliverAtMs),
    };
    const transaction = ending && producer.beginTransaction();
    const { messageId, recallHandle } = await producer.send(message, transaction);
    if (ending === 'commit' || ending === 'rollback') await transaction[ending]();
    return { id: messageId, recallHandle };
  },
  recall: ({ topic, handle }, producer) => producer.recallMessage(topic, handle),

  async receive({ name, max, invisibleMs }, consumer) {
    const messages = await consumer.receive(max, invisibleMs);
    for (const message of messages) received.set(name + message.messageId, message);
    return messages.map(describe);
  },
  ack: ({ name, id }, consumer) => consumer.ack(received.get(name + id)),
  changeInvisible: ({ name, id, invisibleMs }, consumer) =>
    consumer.changeInvisibleDuration(received.get(name + id), invisibleMs),

  answer({ ticket, answer }) {
    questions.get(ticket)(answer);
    questions.delete(ticket);
  },
  close: (_, client) => client.shutdown(),
};

createInterface(process.stdin)
  .on('close', () => process.exit(0))
  .on('line', async (line) => {
    const { id, command, arguments: args } = JSON.parse(line);
    try {
      print({ id, result: await COMMANDS[command](args, clients.get(args.name)) });
    } catch (error) {
      print({ id, error: inspect(error) });
    }
  });
