// npm run soak -- [--minutes 20] [--rate 1000]
//
// Holds a broker under a steady load with retention on, and judges whether what it uses stays flat. Keys are
// never reused, clients come and go, handlers fail, and one key stays parked from start to end.
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readdir, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { startBroker } from '../src/broker.ts';
import { Producer, PushConsumer } from '../src/index.ts';

const MIB = 2 ** 20;
const TOPIC = 'orders';
const BODY = Buffer.alloc(512, 'x');
const PARKED_KEY = 'parked';
const SAMPLE_MS = 5000;
const RETENTION_MS = 30_000;
/** A measure is flat if it grows by no more than this share, or than its own noise. */
const GROWTH_MAX = 0.1;
const NOISE = {
  'broker heap, MiB': 1,
  'broker buffers, MiB': 2,
  'broker resident, MiB': 8,
  'broker file handles': 2,
  'disk use, MiB': 4,
  'clients heap, MiB': 1,
  'clients file handles': 2,
};

type Sample = Record<keyof typeof NOISE, number>;
type Usage = NodeJS.MemoryUsage & { fileHandles: number };

async function ownUsage(): Promise<Usage> {
  gc!();
  return { ...process.memoryUsage(), fileHandles: (await readdir('/dev/fd')).length };
}

async function serve(dataDir: string): Promise<void> {
  const broker = await startBroker({ dataDir, port: 0, retentionMs: RETENTION_MS, segmentBytes: 4 * MIB });
  process.on('message', () => void ownUsage().then((usage) => process.send!(usage)));
  process.on('disconnect', () => void broker.close());
  process.send!(broker.address);
}

async function diskBytesIn(folder: string): Promise<number> {
  let bytes = 0;
  for (const name of await readdir(folder, { recursive: true })) {
    // Retention may delete it meanwhile.
    bytes += 512 * ((await stat(join(folder, name)).catch(() => undefined))?.blocks ?? 0);
  }
  return bytes;
}

async function sample(broker: ChildProcess, dataDir: string): Promise<Sample> {
  broker.send('usage');
  const [usage] = (await once(broker, 'message')) as [Usage];
  const clients = await ownUsage();
  return {
    'broker heap, MiB': usage.heapUsed / MIB,
    'broker buffers, MiB': usage.arrayBuffers / MIB,
    'broker resident, MiB': usage.rss / MIB,
    'broker file handles': usage.fileHandles,
    'disk use, MiB': (await diskBytesIn(dataDir)) / MIB,
    'clients heap, MiB': clients.heapUsed / MIB,
    'clients file handles': clients.fileHandles,
  };
}

class Load {
  sent = 0;
  readonly handled = { key: 0, queue: 0 };
  readonly #nameServer: string;
  readonly #endsAtMs: number;

  constructor(nameServer: string, durationMs: number) {
    this.#nameServer = nameServer;
    this.#endsAtMs = performance.now() + durationMs;
  }

  get isRunning(): boolean {
    return performance.now() < this.#endsAtMs;
  }

  async produce(perSecond: number): Promise<void> {
    const startedAtMs = performance.now();
    while (this.isRunning) {
      await using producer = new Producer({ nameServer: this.#nameServer });
      if (this.sent === 0) await producer.send({ topic: TOPIC, key: PARKED_KEY, body: BODY });
      for (let round = 0; round < 100 && this.isRunning; round++) {
        const due = ((performance.now() - startedAtMs) / 1000) * perSecond;
        const sends = Array.from({ length: Math.min(due - this.sent, perSecond) }, () => {
          const key = `order-${Math.floor(this.sent++ / 3)}`;
          return producer.send({ topic: TOPIC, key, body: BODY, delayMs: this.sent % 100 === 0 ? 2000 : 0 });
        });
        await Promise.all([...sends, sleep(50)]);
      }
    }
  }

  async consume(ordering: 'key' | 'queue', lifeMs: number): Promise<void> {
    while (this.isRunning) {
      await using consumer = new PushConsumer({
        nameServer: this.#nameServer,
        topic: TOPIC,
        group: `by-${ordering}`,
        ordering,
        retry: { maxAttempts: 3, delayMs: 10 },
        onNotice() {},
      });
      await consumer.start(({ key, offset, attempt }) => {
        const fails = key === PARKED_KEY ? ordering === 'key' : offset % 500 === 499 && attempt === 1;
        if (fails) throw new Error('declined');
        this.handled[ordering]++;
      });
      await sleep(lifeMs);
    }
  }
}

/** Leaves out the first quarter, in which caches fill, and compares the medians of the second and the last. */
function judge(samples: Sample[]): boolean {
  const quarter = Math.floor(samples.length / 4);
  const rows = Object.entries(NOISE).map(([measure, noise]) => {
    const [early, late] = [samples.slice(quarter, 2 * quarter), samples.slice(-quarter)].map(
      (part) => part.map((one) => one[measure as keyof Sample]).sort((a, b) => a - b)[quarter >> 1]!,
    ) as [number, number];
    const flat = late - early <= Math.max(noise, early * GROWTH_MAX);
    return {
      measure,
      'second quarter': Number(early.toFixed(1)),
      'last quarter': Number(late.toFixed(1)),
      flat,
    };
  });
  console.table(rows);
  return rows.every(({ flat }) => flat);
}

async function soak(minutes: number, perSecond: number): Promise<boolean> {
  if (!(minutes >= 1 && perSecond >= 1)) throw new Error('--minutes and --rate must be at least 1');
  const dataDir = await mkdtemp(join(tmpdir(), 'ordermq-soak-'));
  const broker = fork(import.meta.filename, ['--serve', dataDir]);
  const exited = once(broker, 'exit');
  try {
    const [address] = (await once(broker, 'message')) as [string];
    const load = new Load(address, minutes * 60_000);
    const samples: Sample[] = [];
    const watch = async (): Promise<void> => {
      for (; load.isRunning; await sleep(SAMPLE_MS)) {
        if (samples.push(await sample(broker, dataDir)) % 12 > 0) continue;
        console.log(
          Object.entries(samples.at(-1)!)
            .map(([name, value]) => `${name}: ${value.toFixed(1)}`)
            .join(' | '),
        );
      }
    };
    const consumers = (['key', 'queue'] as const).flatMap((ordering) =>
      [7000, 11_000].map((lifeMs) => load.consume(ordering, lifeMs)),
    );
    await Promise.all([load.produce(perSecond), watch(), ...consumers]);

    const { sent, handled } = load;
    console.log(`Sent ${sent}; handled ${handled.key} by key and ${handled.queue} by queue`);
    // A broker that does nothing is flat too.
    const keptUp = Math.min(sent, handled.key, handled.queue) >= 0.9 * minutes * 60 * perSecond;
    if (!keptUp) console.log('The load fell behind its rate');
    return judge(samples) && keptUp;
  } finally {
    if (broker.connected) broker.disconnect();
    await exited;
    await rm(dataDir, { recursive: true, force: true });
  }
}

const { values } = parseArgs({
  options: {
    minutes: { type: 'string', default: '20' },
    rate: { type: 'string', default: '1000' },
    serve: { type: 'string' },
  },
});
if (values.serve !== undefined) await serve(values.serve);
else process.exitCode = (await soak(Number(values.minutes), Number(values.rate))) ? 0 : 1;
