import { writeFileSync } from 'node:fs';
import { floorContender } from './contenders/floor.ts';
import { groupMqContender } from './contenders/groupmq.ts';
import { orderMqContender } from './contenders/ordermq.ts';
import { rocketMqContender } from './contenders/rocketmq.ts';
import { drawChart } from './support/chart.ts';
import { figureOf, printTable, rounded, shown, watchMemory } from './support/figures.ts';
import { ROCKETMQ_VERSION } from './support/java-load.ts';
import { inTurns } from './support/turns.ts';

type Comparison = [work: string, unit: string, ours: number[], peer: number[], target: number];

/** The same work on each contender in turn, at equal durability. */
export async function compare(runs: number): Promise<void> {
  await using groupmq = await groupMqContender();
  await using peer = await rocketMqContender();
  await using ours = await orderMqContender();
  await using floor = await floorContender();

  const start = await inTurns('Starting', runs, { peer: peer.start, ours: ours.start });
  const peakMemoryMb = { peer: watchMemory(peer.pid()), ours: watchMemory(ours.pid()) };
  const many = await inTurns('256 Java threads', runs, {
    peer: peer.stockManyThreads,
    ours: ours.stockManyThreads,
  });
  const one = await inTurns('One Java thread, and one key', runs, {
    peer: peer.stockOneThread,
    ours: ours.stockOneThread,
    oneKey: ours.oneKey,
    floor: floor.oneAtATime,
  });
  const backlog = await inTurns('Filling and draining', runs, {
    // Its compiler is warm by now, so the long run 0 is left out.
    peerThreads: (run) => peer.stockManyThreads(run + 1),
    peerBatches: peer.fill,
    send: ours.fill,
    floor: floor.batched,
    peerDrain: peer.drain,
    byQueue: ours.drainByQueue,
    byKey: ours.drainByKey,
    groupmq: groupmq.drain,
  });
  const slow = await inTurns('A 5 ms handler', runs, { peer: peer.slowHandler, ours: ours.slowHandler });
  const latency = await inTurns('Latency', runs, { peer: peer.latencyMs, ours: ours.latencyMs });

  const rates = (results: { rate: number }[]) => results.map(({ rate }) => rate);
  const p99s = (results: { p99Ms: number }[]) => results.map(({ p99Ms }) => p99Ms);
  const comparisons: Comparison[] = [
    ['Our producer, against 256 Java threads', 'msg/s', backlog.send, rates(backlog.peerThreads), 5],
    ['Our producer, against Java batches of 32', 'msg/s', backlog.send, backlog.peerBatches, 1.5],
    ['One key, in order', 'msg/s', one.oneKey, rates(one.peer), 50],
    ['Stock Java producer, 1 thread', 'msg/s', rates(one.ours), rates(one.peer), 2],
    ['Stock Java producer, 256 threads', 'msg/s', rates(many.ours), rates(many.peer), 1.3],
    ['Stock Java producer, 256 threads, p99', 'ms', p99s(many.ours), p99s(many.peer), 1],
    ['Drain by queue', 'msg/s', backlog.byQueue, backlog.peerDrain, 1],
    ['Drain by key', 'msg/s', backlog.byKey, backlog.peerDrain, 0.6],
    ['Drain by key, against groupmq', 'msg/s', backlog.byKey, backlog.groupmq, 10],
    ['5 ms handler, 4 queues', 'msg/s', slow.ours, slow.peer, 50],
    ['Send to handler at 5,000 msg/s, p99', 'ms', latency.ours, latency.peer, 1],
    ['Start to first send', 'ms', start.ours, start.peer, 10],
    ['Peak broker memory', 'MB', [peakMemoryMb.ours()], [peakMemoryMb.peer()], 5],
  ];
  const rows = comparisons.map(([label, unit, ourRuns, peerRuns, target]) => {
    const [mine, theirs] = [figureOf(ourRuns), figureOf(peerRuns)];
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
  const againstFloor = (work: string, bare: number[], mine: number[]) => ({
    Work: work,
    'Floor (msg/s)': shown(figureOf(bare)),
    'ordermq reaches': `${Math.round((100 * figureOf(mine).median) / figureOf(bare).median)}%`,
  });
  printTable('Against a bare Node server', [
    againstFloor('4,096 outstanding', backlog.floor, backlog.send),
    againstFloor('One at a time', one.floor, rates(one.ours)),
  ]);
  writeFileSync(new URL('../docs/performance.svg', import.meta.url), drawChart(rows));
}
