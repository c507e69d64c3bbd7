// The broker's figures, under RocketMQ's names. They are those of `Throughput`, and start again with each leader.
import { totalmem } from 'node:os';
import { OrderMqError, quote } from '../../../../model/errors.ts';
import { GIB, KIB } from '../../../../model/limits.ts';
import { ANY_TOPIC_NAME_BYTES_MAX } from '../../../../model/names.ts';
import { RequestCode } from '../../../../protocol/remoting/codes.ts';
import { OUR_DIALECT } from '../../../../protocol/remoting/frame.ts';
import { encodeDialect } from '../../../../protocol/remoting/json-dialect.ts';
import type { Reading, Window } from '../../../shard/meter.ts';
import type { Shard } from '../../../shard/shard.ts';
import type { Exchange, RemotingOperations, Reply } from '../../exchange.ts';
import { brokerAdmin } from '../rights.ts';

/** For `Throughput.sendsByWait`. */
const WAIT_LABELS =
  '<=0ms 0~10ms 10~50ms 50~100ms 100~200ms 200~500ms 500ms~1s 1~2s 2~3s 3~4s 4~5s 5~10s 10s~'.split(' ');
const JAVA_INT_MAX = 2 ** 31 - 1;

/** rocketmq-exporter fails without any of these. They size up thread pools, locks and buffers that ordermq lacks. */
const ABSENT_PARTS = [
  ...['send', 'pull', 'query'].flatMap((pool) =>
    ['Size', 'Capacity', 'HeadWaitTimeMills'].map((figure) => `${pool}ThreadPoolQueue${figure}`),
  ),
  'pageCacheLockTimeMills',
  'dispatchBehindBytes',
  'dispatchMaxBuffer',
  'remainTransientStoreBufferNumbs',
  'startAcceptSendRequestTimeStamp',
];
/** It is the exporter's own figure for one that a broker does not give. */
const NOT_MEASURED = -1;

export const STATISTICS_OPERATIONS: RemotingOperations = {
  [RequestCode.statistics]: {
    rights: brokerAdmin,
    run: statistics,
  },
  [RequestCode.rates]: {
    rights: brokerAdmin,
    run: rates,
  },
};

async function statistics({ shard }: Exchange): Promise<Reply> {
  const { store, throughput, clock } = shard;
  const { freeBytes, totalBytes } = await store.folder.disk.space(store.folder.path);
  const oldest = await store.catalog.oldest();
  const { sent, delivered, atMidnight } = throughput;
  const missed = (window: Window): Reading => throughput.missed.read(throughput.uptimeMs(), window);
  const deliveredTps = threeRates((window) => perSecond(delivered.ofShard(window), 'messages'));
  const diskRatio = 1 - freeBytes / totalBytes;
  const figures = {
    ...Object.fromEntries(ABSENT_PARTS.map((name) => [name, 0])),
    brokerVersionDesc: 'ordermq',
    brokerVersion: OUR_DIALECT.version,
    brokerActive: true,
    bootTimestamp: Math.round(throughput.startedAtMs),
    runtime: formatRuntime(throughput.uptimeMs()),
    totalMemKBytes: Math.round(totalmem() / KIB),

    commitLogDirCapacity: `Total : ${formatGib(totalBytes)}, Free : ${formatGib(freeBytes)}.`,
    commitLogDiskRatio: diskRatio,
    consumeQueueDiskRatio: diskRatio,
    commitLogMinOffset: (store.sealedSegments[0] ?? store.activeSegment).name.start,
    commitLogMaxOffset: store.catalog.end,
    earliestMessageTimeStamp: oldest?.storedAtMs ?? Math.round(clock.wallMs()),
    remainHowManyDataToFlush: `${Math.max(0, shard.log.nextPosition - store.synced)} B`,

    putTps: threeRates((window) => perSecond(sent.ofShard(window), 'messages')),
    putMessageTimesTotal: sent.total.messages,
    putMessageSizeTotal: sent.total.bytes,
    putMessageAverageSize: sent.total.bytes / Math.max(1, sent.total.messages),
    putMessageEntireTimeMax: Math.round(throughput.longestWaitMs),
    putMessageDistributeTime: throughput.sendsByWait
      .map((sends, at) => `[${WAIT_LABELS[at]}]:${Math.min(sends, JAVA_INT_MAX)}`)
      .join(' '),
    msgPutTotalYesterdayMorning: atMidnight.yesterday.sent,
    msgPutTotalTodayMorning: atMidnight.today.sent,
    msgPutTotalTodayNow: sent.total.messages,

    // RocketMQ 5 corrected the spelling.
    getTransferedTps: deliveredTps,
    getTransferredTps: deliveredTps,
    getFoundTps: threeRates((window) => perSecond(delivered.ofShard(window), 'events')),
    getMissTps: threeRates((window) => perSecond(missed(window), 'events')),
    getTotalTps: threeRates(
      (window) => perSecond(delivered.ofShard(window), 'events') + perSecond(missed(window), 'events'),
    ),
    getMessageEntireTimeMax: NOT_MEASURED,
    msgGetTotalYesterdayMorning: atMidnight.yesterday.delivered,
    msgGetTotalTodayMorning: atMidnight.today.delivered,
    msgGetTotalTodayNow: delivered.total.messages,
  };
  const table = Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, String(value)]));
  return { body: encodeDialect({ table }) };
}

function rates(exchange: Exchange): Reply {
  const name = exchange.text('statsName');
  const read = readerOf(exchange.shard, name, exchange.text('statsKey'));
  const unit = name.endsWith('_SIZE') ? 'bytes' : 'messages';
  const over = (window: Window): object => {
    const reading = read(window);
    const sum = reading[unit];
    return { sum, tps: perSecond(reading, unit), avgpt: sum / Math.max(1, reading.events) };
  };
  return {
    body: encodeDialect({ statsMinute: over('minute'), statsHour: over('hour'), statsDay: over('day') }),
  };
}

/** A group's key is `topic@group`. */
function readerOf({ state, throughput }: Shard, name: string, key: string): (window: Window) => Reading {
  const { sent, delivered, returned } = throughput;
  // A topic's name may have that sign too.
  const subscription = [...key.slice(0, ANY_TOPIC_NAME_BYTES_MAX + 1).matchAll(/@/g)]
    .map(({ index }) => state.groups.findSubscription(key.slice(index + 1), key.slice(0, index)))
    .find(Boolean);
  switch (name) {
    case 'BROKER_PUT_NUMS':
    case 'BROKER_PUT_SIZE':
      return (window) => sent.ofShard(window);
    case 'BROKER_GET_NUMS':
    case 'BROKER_GET_SIZE':
      return (window) => delivered.ofShard(window);
    case 'TOPIC_PUT_NUMS':
    case 'TOPIC_PUT_SIZE':
      return (window) => sent.of(state.topics.get(key), window);
    case 'GROUP_GET_NUMS':
    case 'GROUP_GET_SIZE':
      return (window) => delivered.of(subscription, window);
    case 'SNDBCK_PUT_NUMS':
      return (window) => returned.of(subscription, window);
    default:
      throw new OrderMqError('UNSUPPORTED', `ordermq does not measure ${quote(name)}`);
  }
}

const perSecond = (reading: Reading, unit: 'events' | 'messages' | 'bytes'): number =>
  reading[unit] / reading.seconds;

const threeRates = (rateOver: (window: Window) => number): string =>
  (['tenSeconds', 'minute', 'tenMinutes'] as const).map(rateOver).join(' ');

const formatGib = (bytes: number): string => `${(bytes / GIB).toFixed(3)} GiB`;

function formatRuntime(uptimeMs: number): string {
  const time = new Date(uptimeMs);
  const [hours, minutes, seconds] = [time.getUTCHours(), time.getUTCMinutes(), time.getUTCSeconds()];
  return `[ ${Math.floor(uptimeMs / 86_400_000)} days, ${hours} hours, ${minutes} minutes, ${seconds} seconds ]`;
}
