import type { TestContext } from 'vitest';
import type { BrokerOptions } from '../../../../src/broker.ts';
import { testBroker } from '../../../support/broker.ts';
import { clientsOf } from '../../../support/clients.ts';
import { type JavaClients, type JavaPoller, startJavaClients } from './java-clients.ts';
import type { ClientVersion } from './maven.ts';

export const numbered = (prefix: string, from: number, until: number): string[] =>
  Array.from({ length: until - from }, (_, n) => `${prefix}${from + n}`);

export const bodiesOf = ({ handled }: Pick<JavaPoller, 'handled'>): string[] =>
  handled.map(({ body }) => body);

export type JavaStage = Awaited<ReturnType<typeof startJavaStage>>;

/** A broker, our clients and one JVM. Tests may share it, each with a topic and a group of one name. */
export async function startJavaStage(
  version: ClientVersion,
  onFinished: (cleanUp: () => Promise<void>) => void,
  options: BrokerOptions = {},
) {
  const broker = await testBroker(options, onFinished);
  const { admin, producer } = clientsOf(broker.address, onFinished);
  const java: JavaClients = await startJavaClients({ version, nameServer: broker.address });
  onFinished(java.kill);
  return { broker, admin, producer, java };
}

/** A new topic on a stage, with shorthands for it and for the group of the same name. */
export async function topicOn({ admin, producer }: JavaStage, { task }: TestContext, queues = 1) {
  const topic = `t${task.id.replaceAll(/\W/g, '_')}`;
  await admin.createTopic(topic, { queues });
  const progress = async () =>
    (await admin.describeGroup(topic)).topics.find((each) => each.topic === topic)!;
  const committed = async () => (await progress()).queues.map((queue) => queue.committed);
  return {
    place: { group: topic, topic },
    progress,
    committed,
    /** A body's first letter is its tag. */
    send: (bodies: string[], queueId = 0) =>
      Promise.all(
        bodies.map((body) =>
          producer.send({ topic, body, tag: body[0] }, { selector: (all) => all[queueId] }),
        ),
      ),
  };
}
