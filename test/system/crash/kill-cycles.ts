import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Admin, Producer, PushConsumer, type ReceivedMessage } from '../../../src/index.ts';
import { BrokerProcess } from '../../support/broker-process.ts';
import { type Group, History } from '../../support/history.ts';

const TOPIC = 'orders';
/** Small segments that go at once, so that kills land in rolls, checkpoints and retention. */
const FLAGS = ['--segment-size', '32KiB', '--retention', '1s', '--log-level', 'warn'];
const GROUPS: Group[] = [{ name: 'by-key' }, { name: 'by-queue', isAlwaysByQueue: true }];
const UNSETTLED_SENDS_MAX = 200;
const PATIENCE_MS = 45_000;

/** Kills a real broker again and again under real clients, and checks what they saw. */
export async function runKillCycles(cycles: number, onCycle: (done: number) => void = () => {}) {
  const history = new History();
  const broker = await BrokerProcess.start(FLAGS);
  const nameServer = broker.address;
  const admin = new Admin({ nameServer, timeoutMs: PATIENCE_MS });
  const consumers: PushConsumer[] = [];
  const loads = [
    new Load(history, nameServer, 'patient', 600_000),
    new Load(history, nameServer, 'hasty', 400),
  ];
  try {
    await admin.createTopic(TOPIC, { queues: 4 });
    for (const [number, group] of [...GROUPS, ...GROUPS].entries()) {
      const consumer = new PushConsumer({
        nameServer,
        topic: TOPIC,
        group: group.name,
        ordering: group.isAlwaysByQueue ? 'queue' : 'key',
        retry: { delayMs: 5, maxDelayMs: 50 },
        onError() {},
        onNotice() {},
      });
      consumers.push(consumer);
      await consumer.start((message, { signal }) =>
        handle(history, group.name, `consumer-${number}`, message, signal),
      );
    }
    for (const load of loads) load.start();

    for (let cycle = 1; cycle <= cycles; cycle++) {
      // A kill proves little unless the broker is at work.
      const [sent, handled] = [loads[0].acknowledged, history.attempts.length];
      await waitFor('work', () => loads[0].acknowledged > sent && history.attempts.length > handled);
      if (cycle % 5 === 2) await admin.resizeTopic(TOPIC, randomInt(1, 7));
      await sleep(randomInt(400));
      await broker.restart();
      onCycle(cycle);
    }

    await Promise.all(loads.map((load) => load.stop()));
    // What is unfinished after this wait is for the history to name.
    await waitFor('the groups', async () => (await admin.listGroups()).every(({ lag }) => lag === 0)).catch(
      () => {},
    );
    return { history, violations: history.check(GROUPS) };
  } finally {
    await Promise.all([
      ...loads.map((load) => load.stop(AbortSignal.abort())),
      ...consumers.map((consumer) => consumer.close()),
    ]);
    await admin.close();
    await broker.close();
  }
}

/** Retention deletes the log as it goes, so what the log holds is what any group was shown. */
async function handle(
  history: History,
  group: string,
  consumer: string,
  message: ReceivedMessage,
  signal: AbortSignal,
) {
  const { key, offset, queue } = message;
  const [id, position] = [message.body.toString().trimEnd(), Number(message.position)];
  history.log.set(position, { id, position, key, offset, queueId: queue.queueId });
  const attempt = history.start({ group, consumer, id, position });
  signal.addEventListener('abort', attempt.loseLease);
  if (randomInt(4) === 0) await sleep(1);
  const succeeds = randomInt(100) > 0;
  attempt.end(succeeds);
  if (!succeeds) throw new Error('declined');
}

class Load {
  acknowledged = 0;
  readonly #history: History;
  readonly #name: string;
  readonly #producer: Producer;
  #unsettled = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(history: History, nameServer: string, name: string, sendTimeoutMs: number) {
    this.#history = history;
    this.#name = name;
    this.#producer = new Producer({ nameServer, sendTimeoutMs });
  }

  start(): void {
    this.#timer = setInterval(() => {
      if (this.#unsettled < UNSETTLED_SENDS_MAX)
        for (let count = randomInt(4); count > 0; count--) void this.#send();
    }, 10);
  }

  stop(signal?: AbortSignal): Promise<void> {
    clearInterval(this.#timer);
    return this.#producer.close({ signal });
  }

  async #send(): Promise<void> {
    const key = `k${randomInt(20)}`;
    const id = `${key}.${this.#history.sends.size}`;
    this.#unsettled++;
    const result = this.#producer.send({ topic: TOPIC, key, body: id.padEnd(randomInt(1000)) });
    const outcome = await this.#history.send({ id, producer: this.#name, orderedBy: key }, result);
    this.#unsettled--;
    if (outcome === 'acknowledged') this.acknowledged++;
  }
}

async function waitFor(what: string, condition: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadlineMs = performance.now() + PATIENCE_MS; !(await condition()); await sleep(20)) {
    if (performance.now() > deadlineMs) throw new Error(`Waited ${PATIENCE_MS} ms for ${what}`);
  }
}
