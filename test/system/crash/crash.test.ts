import { expect, onTestFinished, test } from 'vitest';
import { Admin, PushConsumer } from '../../../src/index.ts';
import { stored, testProducer } from '../../client/producer/stored.ts';
import { testBrokerProcess } from '../../support/broker-process.ts';

const TOPIC = 'orders';
const KEYS = 1000;
const SENDS = 200_000;
const KILL_AFTER_SENDS = [45_000, 95_000, 145_000];
const REPLACE_CONSUMER_EVERY_SENDS = 20_000;

/** Judges a group's handlers. A key's bodies count from 1; a crash may repeat them, but never skip one. */
class Referee {
  readonly violations: string[] = [];
  readonly members = new Set();
  finishedCount = 0;
  readonly #finished = new Map<string, number>();
  readonly #running = new Set<string>();

  async handle(member, { key, body }) {
    const number = Number(body);
    const finished = this.#finished.get(key) ?? 0;
    if (number > finished + 1) this.violations.push(`${key}: ${number} started after ${finished}`);
    if (this.#running.has(key)) this.violations.push(`${key}: ${number} started while another ran`);
    this.members.add(member);
    this.#running.add(key);
    // Some handlers outlast a turn of the event loop, so that an overlap has time to show.
    await (Math.random() < 0.02 ? new Promise(setImmediate) : undefined);
    this.#running.delete(key);
    if (number <= finished) return;
    this.#finished.set(key, number);
    this.finishedCount++;
  }
}

test.each(['key', 'queue'])(
  'ordering by %s survives three kills of the broker while consumers come and go',
  async (ordering) => {
    const broker = await testBrokerProcess();
    const nameServer = broker.address;
    await using admin = new Admin({ nameServer });
    await admin.createTopic(TOPIC, { queues: 8 });

    const referee = new Referee();
    const consumers = [];
    const join = async () => {
      // Connection errors are what this test is about.
      const consumer = new PushConsumer({
        nameServer,
        group: 'billing',
        topic: TOPIC,
        ordering,
        onError() {},
      });
      onTestFinished(() => consumer.close());
      consumers.push(consumer);
      await consumer.start((message) => referee.handle(consumer, message));
    };
    await Promise.all([join(), join()]);

    // A small buffer keeps the loop just ahead of the broker, so that each kill finds batches in flight.
    const producer = testProducer(nameServer, { bufferBytes: 2 ** 20, sendTimeoutMs: 120_000 });
    const positions = new Map();
    const failures = [];
    const disturbances = [];
    for (let count = 0; count < SENDS; count++) {
      if (KILL_AFTER_SENDS.includes(count)) disturbances.push(broker.restart());
      if (count > 0 && count % REPLACE_CONSUMER_EVERY_SENDS === 0) {
        disturbances.push(join().then(() => consumers.shift().close()));
      }
      await producer.ready();
      const message = { topic: TOPIC, key: `order-${count % KEYS}`, body: `${Math.floor(count / KEYS) + 1}` };
      producer.send(message).then(
        ({ id, position }) => positions.set(id, Number(position)),
        (error) => failures.push(error),
      );
    }
    await Promise.all([producer.close(), ...disturbances]);
    expect(failures.slice(0, 3)).toEqual([]);

    // A violation ends the wait, since a skipped message never finishes.
    const progress = () => (referee.violations.length > 0 ? SENDS : referee.finishedCount);
    await expect.poll(progress, { timeout: 120_000 }).toBe(SENDS);
    expect(referee.violations.slice(0, 10)).toEqual([]);
    expect(referee.members.size).toBeGreaterThan(2);

    const messages = await stored(nameServer, TOPIC);
    const storedCounts = new Map();
    const misplaced = messages.filter(({ key, text, properties, position }) => {
      storedCounts.set(key, (storedCounts.get(key) ?? 0) + 1);
      return Number(text) !== storedCounts.get(key) || positions.get(properties.UNIQ_KEY) !== position;
    });
    expect(messages.length).toBe(SENDS);
    expect(misplaced.slice(0, 3)).toEqual([]);
  },
  300_000,
);
