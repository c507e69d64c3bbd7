import { randomBytes } from 'node:crypto';
import { type Command, InvalidArgumentError } from 'commander';
import {
  BODY_BYTES_MIN,
  type Load,
  measureDrain,
  measureLatencies,
  measureSend,
  percentile,
} from '../bench/workloads.ts';
import type { Session } from '../session.ts';
import { parseCount, parseSize } from '../values.ts';

interface BenchFlags {
  messages: number;
  keys: number;
  queues: number;
  size: number;
  rate: number;
}

interface Result {
  work: string;
  value: number;
  unit: 'msg/s' | 'ms';
}

const OUTSTANDING_MAX = 4096;
const OUTSTANDING_BYTES_MAX = 32 * 2 ** 20;
const LATENCY_SECONDS = 3;

export function addBenchCommand(program: Command, session: Session): void {
  program
    .command('bench')
    .description('measure a broker, on topics of its own that it then deletes')
    .option('--messages <count>', 'how many to send and drain', parseCount, 200_000)
    .option('--keys <count>', 'how many keys they have', parseCount, 1000)
    .option('--queues <count>', 'how many queues the topics have', parseCount, 8)
    .option('--size <size>', 'of each body', parseBodySize, 1024)
    .option('--rate <count>', 'messages a second while latency is measured', parseCount, 5000)
    .action(async (flags: BenchFlags) => {
      const admin = await session.admin();
      const name = `bench-${randomBytes(4).toString('hex')}`;
      const topics = [name, `${name}-latency`];
      // Ctrl-C must not leave the topics and their groups behind.
      const signal = session.interruption();
      try {
        for (const topic of topics) await admin.createTopic(topic, { queues: flags.queues });
        const results = await measure(session, name, flags, signal);
        await session.output.show(results, (view) =>
          view.table(results, {
            work: ({ work }) => work,
            result: ({ value }) => value,
            unit: ({ unit }) => unit,
          }),
        );
      } catch (error) {
        throw signal.aborted ? new Error('Interrupted. Nothing was measured.', { cause: error }) : error;
      } finally {
        // That takes their groups along.
        await Promise.allSettled(topics.map((topic) => admin.deleteTopic(topic)));
      }
    });
}

async function measure(
  session: Session,
  topic: string,
  flags: BenchFlags,
  signal: AbortSignal,
): Promise<Result[]> {
  const { messages, keys, size: bodyBytes, rate } = flags;
  const base = { client: await session.reachBroker(), topic, messages, keys, bodyBytes, signal };
  const results: Result[] = [];
  const outstandingMax = Math.max(
    1,
    Math.min(OUTSTANDING_MAX, Math.floor(OUTSTANDING_BYTES_MAX / bodyBytes)),
  );
  const sendRate = await withProgress('send', base, (load) => measureSend(load, outstandingMax));
  results.push({ work: 'send', value: Math.round(sendRate), unit: 'msg/s' });

  for (const ordering of ['queue', 'key'] as const) {
    const work = `drain by ${ordering}`;
    const drainRate = await withProgress(work, base, (load) =>
      measureDrain(load, { group: `${topic}-${ordering}`, ordering }),
    );
    results.push({ work, value: Math.round(drainRate), unit: 'msg/s' });
  }

  const steady = { ...base, topic: `${topic}-latency`, messages: Math.min(messages, rate * LATENCY_SECONDS) };
  const latenciesMs = await withProgress('latency', steady, (load) =>
    measureLatencies(load, { group: load.topic }, rate),
  );
  for (const percent of [50, 99]) {
    const value = Number(percentile(latenciesMs, percent / 100).toFixed(2));
    results.push({ work: `send to handler, p${percent}`, value, unit: 'ms' });
  }
  return results;
}

async function withProgress<T>(work: string, load: Load, run: (load: Load) => Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return run(load);
  const { SingleBar } = await import('cli-progress');
  const bar = new SingleBar({ format: `{bar} {percentage}% ${work}`, clearOnComplete: true, linewrap: true });
  bar.start(load.messages, 0);
  return run({ ...load, onProgress: (doneCount) => bar.update(doneCount) }).finally(() => bar.stop());
}

function parseBodySize(text: string): number {
  const sizeBytes = parseSize(text);
  if (sizeBytes >= BODY_BYTES_MIN) return sizeBytes;
  throw new InvalidArgumentError(`Expected at least ${BODY_BYTES_MIN} bytes.`);
}
