import { writeFileSync } from 'node:fs';
import { measureFloor } from './contenders/floor.ts';
import { measureGroupMq } from './contenders/groupmq.ts';
import { measureOrderMq } from './contenders/ordermq.ts';
import { measureRocketMq } from './contenders/rocketmq.ts';
import { drawChart } from './support/chart.ts';
import { type Figure, note, printTable, rounded, shown } from './support/figures.ts';
import { ROCKETMQ_VERSION } from './support/java-load.ts';

type Comparison = [work: string, unit: string, ours: Figure, peer: Figure, target: number];

/** The same work on each contender in turn, at equal durability. */
export async function compare(runs: number): Promise<void> {
  note('groupmq');
  const groupmq = await measureGroupMq(runs);
  note('RocketMQ');
  const peer = await measureRocketMq(runs);
  note('The floor');
  const floor = await measureFloor(runs);
  note('ordermq');
  const ours = await measureOrderMq(runs);

  const comparisons: Comparison[] = [
    ['Our producer, against 256 Java threads', 'msg/s', ours.send, peer.stockManyThreads, 5],
    ['Our producer, against Java batches of 32', 'msg/s', ours.send, peer.batched, 1.5],
    ['One key, in order', 'msg/s', ours.oneKey, peer.stockOneThread, 50],
    ['Stock Java producer, 1 thread', 'msg/s', ours.stockOneThread, peer.stockOneThread, 2],
    ['Stock Java producer, 256 threads', 'msg/s', ours.stockManyThreads, peer.stockManyThreads, 1.3],
    [
      'Stock Java producer, 256 threads, p99',
      'ms',
      ours.stockManyThreadsP99Ms,
      peer.stockManyThreadsP99Ms,
      1,
    ],
    ['Drain by queue', 'msg/s', ours.drainByQueue, peer.drain, 1],
    ['Drain by key', 'msg/s', ours.drainByKey, peer.drain, 0.6],
    ['Drain by key, against groupmq', 'msg/s', ours.drainByKey, groupmq.drain, 10],
    ['5 ms handler, 4 queues', 'msg/s', ours.slowHandler, peer.slowHandler, 50],
    ['Send to handler at 5,000 msg/s, p99', 'ms', ours.latencyMs, peer.latencyMs, 1],
    ['Start to first send', 'ms', ours.startMs, peer.startMs, 10],
    ['Peak broker memory', 'MB', ours.memoryMb, peer.memoryMb, 5],
  ];
  const rows = comparisons.map(([label, unit, mine, theirs, target]) => {
    const ratio = unit === 'msg/s' ? mine.median / theirs.median : theirs.median / mine.median;
    return { label, unit, mine, theirs, target, ratio };
  });
  printTable(
    `Against RocketMQ ${ROCKETMQ_VERSION}, and groupmq on Redis ${groupmq.redisVersion}`,
    rows.map(({ label, unit, mine, theirs, target, ratio }) => ({
      Work: `${label} (${unit})`,
      ordermq: shown(mine),
      Peer: shown(theirs),
      'Times better': rounded(ratio),
      Target: `${target}: ${ratio >= target ? 'met' : 'missed'}`,
    })),
  );
  const againstFloor = (work: string, bare: Figure, mine: Figure) => ({
    Work: work,
    'Floor (msg/s)': shown(bare),
    'ordermq reaches': `${Math.round((100 * mine.median) / bare.median)}%`,
  });
  printTable('Against a bare Node server', [
    againstFloor('4,096 outstanding', floor.batched, ours.send),
    againstFloor('One at a time', floor.oneAtATime, ours.stockOneThread),
  ]);
  writeFileSync(new URL('../docs/performance.svg', import.meta.url), drawChart(rows));
}
