// Every subcommand of mqadmin 5.5.0. It prints "success" freely, so each test looks at the content, or at the effect.
import { readFile, rm } from 'node:fs/promises';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { Admin, Producer } from '../../../src/index.ts';
import { decodeDialect } from '../../../src/protocol/remoting/json-dialect.ts';
import { clientsOf } from '../../support/clients.ts';
import { startJavaClients } from './support/java-clients.ts';
import { startTools } from './support/tools.ts';

const CLUSTER = '-c DefaultCluster';
let broker, address, admin, producer, tools, mqadmin, java;
/** The topic `shop` has these six in two queues. A Java consumer of the group `billing` has finished them. */
let sent, billing;

beforeAll(async () => {
  broker = await startBroker({ port: 0, logLevel: 'error', retentionMs: 48 * 3_600_000 });
  address = broker.address;
  admin = new Admin({ nameServer: address });
  producer = new Producer({ nameServer: address });
  [tools, java] = await Promise.all([
    startTools(address),
    startJavaClients({ version: '4.9.8', nameServer: address }),
  ]);
  ({ mqadmin } = tools);

  await admin.createTopic('shop', { queues: 2 });
  const messages = [0, 1, 2, 3, 4, 5].map((n) => {
    const tag = n < 4 ? 'paid' : 'refunded';
    return { topic: 'shop', body: `body-${n}`, tag, orderId: n, properties: { KEYS: `order-${n}` } };
  });
  sent = await (await java.producer({ routePollMs: 500 })).send(messages);
  billing = await java.orderlyConsumer({ group: 'billing', topic: 'shop', commitMs: 200, routePollMs: 500 });
  await vi.waitFor(async () => expect(await committed('billing')).toEqual([3, 3]), 60_000);
});

afterAll(async () => {
  await Promise.all([tools?.close(), java?.kill(), admin?.close(), producer?.close()]);
  await broker?.close();
});

const committed = async (group) =>
  (await admin.describeGroup(group).catch(() => undefined))?.topics[0]?.queues.map(
    (queue) => queue.committed,
  );
const groupNames = async () => (await admin.listGroups()).map(({ name }) => name);
const topicNames = async () => (await admin.listTopics()).map(({ name }) => name);
const storedIn = async (topic) => (await admin.listTopics()).find(({ name }) => name === topic)?.stored;
const billingId = async () => (await admin.describeGroup('billing')).members[0].id;
const bodiesIn = (printed) => [...printed.matchAll(/BODY: (\S+)/g)].map(([, body]): string => body).sort();

/** A topic of one queue with `count` messages, and a group of the same name at its beginning. */
async function backlog(topic, count) {
  await admin.createTopic(topic, { queues: 1 });
  for (let n = 0; n < count; n++) await producer.send({ topic, key: 'k', body: `${n}` });
  await admin.resetGroup({ group: topic, topic, to: 'first' });
}

/** The tool saves a body in a file, and prints the path. */
async function savedBody(printed) {
  const [, path] = printed.match(/Message Body Path: (\S+)/);
  return readFile(path, 'utf8').finally(() => rm(path));
}

async function exported(commandLine) {
  const [, path] = (await mqadmin(`${commandLine} ${CLUSTER} -f export`)).match(/export (\S+) success/);
  return JSON.parse(await tools.readFile(path));
}

const WORKING = {
  async updateTopic() {
    expect(await mqadmin(`updateTopic ${CLUSTER} -t made -r 3 -w 3 -o true`)).toContain(
      'orderConf=[broker-a:3]',
    );
    expect((await admin.describeTopic('made')).queues).toHaveLength(3);
    await mqadmin(`updateTopic -b ${address} -t made -w 6 -o true -a +message.type=FIFO`);
    expect((await admin.describeTopic('made')).queues).toHaveLength(6);
    expect(
      await tools.unchecked(`updateTopic ${CLUSTER} -t compacted -a +cleanup.policy=COMPACTION`),
    ).toContain('does not support "+cleanup.policy=COMPACTION"');
    expect(await topicNames()).not.toContain('compacted');
  },
  async updateTopicList() {
    const configs = [2, 5].map((n) => ({ topicName: `listed-${n}`, readQueueNums: n, writeQueueNums: n }));
    await tools.writeFile('topics.json', JSON.stringify(configs));
    expect(await mqadmin(`updateTopicList -b ${address} -f topics.json`)).toContain('success');
    const listed = (await admin.listTopics()).filter(({ name }) => name.startsWith('listed-'));
    expect(listed.map(({ queues }) => queues)).toEqual([2, 5]);
  },
  async deleteTopic() {
    await admin.createTopic('doomed');
    expect(await mqadmin(`deleteTopic ${CLUSTER} -t doomed`)).toContain('from NameServer success');
    expect(await topicNames()).not.toContain('doomed');
  },
  async updateTopicPerm() {
    await admin.createTopic('frozen');
    expect(await mqadmin(`updateTopicPerm ${CLUSTER} -t frozen -p 4`)).toContain('from 6 to 4');
    expect(await mqadmin('topicRoute -t frozen')).toContain('"perm":4');
    expect(await tools.unchecked('sendMessage -t frozen -p no -b broker-a -i 0')).toContain('is read-only');
    expect(await mqadmin(`updateTopicPerm -b ${address} -t frozen -p 6`)).toContain('from 4 to 6');
    expect(await mqadmin('sendMessage -t frozen -p yes')).toContain('SEND_OK');
    expect(await storedIn('frozen')).toBe(1);
  },
  async updateOrderConf() {
    expect(await mqadmin('updateOrderConf -t shop -m get')).toContain('orderConf=[broker-a:2]');
    expect(await mqadmin('updateOrderConf -t shop -m put -v broker-a:2')).toContain('success');
    expect(await tools.unchecked('updateOrderConf -t shop -m put -v broker-a:8')).toContain(
      'here broker-a:2',
    );
    expect(await tools.unchecked('updateOrderConf -t shop -m delete')).toContain('does not unpin');
  },
  async topicList() {
    expect((await mqadmin('topicList')).split('\n')).toEqual(expect.arrayContaining(await topicNames()));
    expect(await mqadmin('topicList -c')).toContain('DefaultCluster shop billing');
  },
  async topicRoute() {
    expect(decodeDialect(Buffer.from(await mqadmin('topicRoute -t shop')))).toMatchObject({
      brokerDatas: [{ brokerAddrs: { 0: address } }],
      queueDatas: [{ readQueueNums: 2, writeQueueNums: 2, perm: 6 }],
    });
  },
  async topicStatus() {
    expect(await mqadmin('topicStatus -t shop')).toContain('broker-a 1 0 3 20');
    expect(await mqadmin(`topicStatus -t shop ${CLUSTER}`)).toMatch(/broker-a 0 0 3 20.*\nbroker-a 1 0 3 20/);
  },
  async topicClusterList() {
    expect(await mqadmin('topicClusterList -t shop')).toBe('DefaultCluster\n');
  },
  async allocateMQ() {
    const { result } = JSON.parse(await mqadmin('allocateMQ -t shop -i first,second'));
    expect(result).toMatchObject({ first: [{ topic: 'shop' }], second: [{ topic: 'shop' }] });
  },

  async updateSubGroup() {
    expect(await mqadmin(`updateSubGroup ${CLUSTER} -g created`)).toContain('success');
    expect(await groupNames()).toContain('created');
    expect(await tools.unchecked(`updateSubGroup -b ${address} -g limited -q 3`)).toContain(
      '"retryQueueNums=3"',
    );
    expect(await groupNames()).not.toContain('limited');
  },
  async updateSubGroupList() {
    await tools.writeFile(
      'groups.json',
      JSON.stringify([{ groupName: 'listed-a' }, { groupName: 'listed-b' }]),
    );
    expect(await mqadmin(`updateSubGroupList -b ${address} -f groups.json`)).toContain('success');
    expect(await groupNames()).toEqual(expect.arrayContaining(['listed-a', 'listed-b']));
  },
  async getConsumerConfig() {
    await mqadmin(`updateSubGroup ${CLUSTER} -g fifo -o true`);
    expect(await mqadmin('getConsumerConfig -g fifo')).toMatch(
      /groupName = fifo[^]*consumeMessageOrderly = true/,
    );
    expect(await mqadmin('getConsumerConfig -g absent')).toBe('');
  },
  async deleteSubGroup() {
    await backlog('retired', 1);
    expect(await mqadmin(`deleteSubGroup ${CLUSTER} -g retired`)).toContain('success');
    expect(await groupNames()).not.toContain('retired');
    expect(await tools.unchecked(`deleteSubGroup ${CLUSTER} -g billing`)).toContain('stop them first');
  },
  async consumerProgress() {
    await backlog('behind', 4);
    expect(await mqadmin('consumerProgress -g behind')).toMatch(/broker-a 0 4 0 4 0 [^]*Diff Total: 4/);
    const host = (await billingId()).split('@')[0];
    expect(await mqadmin('consumerProgress -g billing -s true')).toContain(`shop broker-a 1 3 3 ${host} 0 0`);
    expect(await mqadmin('consumerProgress')).toMatch(/^behind 0 OFFLINE +0 4/m);
  },
  async brokerConsumeStats() {
    const printed = await mqadmin(`brokerConsumeStats -b ${address}`);
    expect(printed).toContain('shop billing broker-a 1 3 3 0 20');
    const lag = (await admin.listGroups()).reduce((sum, group) => sum + group.lag, 0);
    expect(printed).toContain(`Diff Total: ${lag}\n`);
  },
  async resetOffsetByTime() {
    await backlog('rewound', 3);
    await admin.resetGroup({ group: 'rewound', topic: 'rewound', to: 'last' });
    expect(await mqadmin('resetOffsetByTime -g rewound -t rewound -s 1')).toContain('broker-a 0 0');
    expect(await committed('rewound')).toEqual([0]);
  },
  async skipAccumulatedMessage() {
    await backlog('skipped', 3);
    expect(await mqadmin('skipAccumulatedMessage -g skipped -t skipped')).toContain('broker-a 0 3');
    expect((await admin.describeGroup('skipped')).topics).toMatchObject([{ lag: 0, skipped: 3 }]);
  },
  async cloneGroupOffset() {
    await backlog('original', 3);
    await admin.resetGroup({ group: 'original', topic: 'original', to: 'last' });
    expect(await mqadmin('cloneGroupOffset -s original -d clone -t original')).toContain('success');
    expect(await committed('clone')).toEqual([3]);
  },

  async consumerConnection() {
    const printed = await mqadmin('consumerConnection -g billing');
    expect(printed).toMatch(/ 127\.0\.0\.1:\d+ JAVA V4_9_8[^]*shop \*[^]*CONSUME_PASSIVELY[^]*CLUSTERING/);
    expect(printed).toContain(await billingId());
  },
  async consumerStatus() {
    const ofOne = await mqadmin(`consumerStatus -g billing -i ${await billingId()} -s`);
    expect(ofOne).toMatch(/PROP_CONSUMEORDERLY : true[^]*shop broker-a 1 ProcessQueueInfo \[commitOffset=3/);
    expect(ofOne).toContain('RebalanceService');

    await backlog('ours', 2);
    await clientsOf(address).consume({ group: 'ours', topic: 'ours', ordering: 'queue' });
    await expect.poll(() => committed('ours')).toEqual([2]);
    const ofAll = await mqadmin('consumerStatus -g ours');
    expect(ofAll).toContain('Rebalance OK');
    expect(await tools.readFile(ofAll.match(/ (\d+\/\S+)/)[1])).toMatch(/commitOffset=2,.* locked=true/);
  },
  async producerConnection() {
    await expect
      .poll(() => tools.unchecked('producerConnection -g producers -t shop'))
      .toMatch(/0001 \S+@\S+ 127\.0\.0\.1:\d+ JAVA V4_9_8/);
  },
  async producer() {
    await expect
      .poll(() => mqadmin(`producer -b ${address}`))
      .toMatch(
        /producer group \(producers\) instance : clientId=\S+,remoteIP=127\.0\.0\.1:\d+, language=JAVA/,
      );
  },

  async sendMessage() {
    const printed = await mqadmin('sendMessage -t typed -p hello -k greeting -c tagged');
    const [message] = await admin.findMessages({ topic: 'typed', key: 'greeting' });
    expect([message.body.toString(), message.tag]).toEqual(['hello', 'tagged']);
    expect(printed).toContain(`SEND_OK ${message.id}`);
  },
  async sendMsgStatus() {
    const before = (await storedIn('broker-a')) ?? 0;
    expect((await mqadmin('sendMsgStatus -b broker-a -c 3')).match(/rt=\d+ms.*SEND_OK/g)).toHaveLength(3);
    expect(await storedIn('broker-a')).toBe(before + 4);
  },
  async checkMsgSendRT() {
    await admin.createTopic('timed', { queues: 2 });
    expect((await mqadmin('checkMsgSendRT -t timed -a 4')).match(/broker-a [01] true/g)).toHaveLength(4);
    expect(await storedIn('timed')).toBe(4);
  },
  async clusterRT() {
    expect(await mqadmin('clusterRT -a 3 -s 16 -i 600', ' 0         ')).toMatch(
      /DefaultCluster broker-a \S+ 3 0/,
    );
  },
  async consumeMessage() {
    expect(bodiesIn(await mqadmin('consumeMessage -t shop -b broker-a -i 1 -o 1'))).toEqual([
      'body-3',
      'body-5',
    ]);
  },
  async printMsg() {
    expect(bodiesIn(await mqadmin('printMsg -t shop -s refunded'))).toEqual(['body-4', 'body-5']);
  },
  async printMsgByQueue() {
    const printed = await mqadmin('printMsgByQueue -t shop -a broker-a -i 0 -p true -d true -f true');
    expect(bodiesIn(printed)).toEqual(['body-0', 'body-2', 'body-4']);
    expect(printed).toContain('Tag: paid Count: 2');
  },
  async queryMsgByOffset() {
    const printed = await mqadmin('queryMsgByOffset -t shop -b broker-a -i 1 -o 2');
    expect(await savedBody(printed)).toBe('body-5');
    expect(printed).toContain('consumerGroup=billing, trackType=CONSUMED');
  },
  async queryMsgByKey() {
    const [, ...rows] = (await mqadmin('queryMsgByKey -t shop -k order-3')).trim().split('\n');
    expect(rows).toEqual([expect.stringContaining(`${sent[3].id} 1 1`)]);
  },
  async queryMsgByUniqueKey() {
    expect(await savedBody(await mqadmin(`queryMsgByUniqueKey -t shop -i ${sent[2].id}`))).toBe('body-2');
  },
  async queryMsgById() {
    const printed = await mqadmin(`queryMsgById -t shop -i ${sent[1].id}`);
    expect(await savedBody(printed)).toBe('body-1');
    const [, offsetId] = printed.match(/OffsetID: (\w+)/);
    expect(await savedBody(await mqadmin(`queryMsgById -t shop -i ${offsetId}`))).toBe('body-1');

    await backlog('direct', 0);
    const [{ id }] = await (await java.producer()).send([{ topic: 'direct', body: 'again' }]);
    const consumer = await java.orderlyConsumer({ group: 'direct', topic: 'direct' });
    await expect.poll(() => consumer.handled).toHaveLength(1);
    const [member] = (await admin.describeGroup('direct')).members;
    expect(await mqadmin(`queryMsgById -t direct -i ${id} -g direct -d ${member.id}`)).toMatch(/CR_SUCCESS/);
    await consumer.close();
  },
  async queryMsgTraceById() {
    await admin.createTopic('traced');
    const [, id] = (await mqadmin('sendMessage -t traced -p hello -m true')).match(/SEND_OK (\w+)/);
    await expect
      .poll(() => tools.unchecked(`queryMsgTraceById -i ${id}`))
      .toMatch(/^Pub \S+ \S+ 20.* success/m);
  },
  async queryCq() {
    const printed = await mqadmin('queryCq -t shop -q 0 -i 1 -c 5 -g billing');
    const [{ position }] = await admin.findMessages({ topic: 'shop', id: sent[2].id });
    expect(printed).toContain('max: 3, min: 0');
    // 3433164 is Java's hash of "paid".
    expect(printed).toMatch(new RegExp(`idx: 1\n.*physicOffset=${position},.*tagsCode=3433164,.*eval=true`));
    expect(printed.match(/idx: /g)).toHaveLength(2);
  },

  async clusterList() {
    const printed = await mqadmin('clusterList');
    expect(printed).toContain(`DefaultCluster broker-a 0 ${address} ordermq`);
    expect(printed).not.toMatch(/NaN|null/);
    expect(await mqadmin('clusterList -m')).toMatch(/DefaultCluster broker-a \d+ \d+ \d+ \d+/);
  },
  async brokerStatus() {
    const figure = async (name) =>
      Number((await mqadmin(`brokerStatus -b ${address}`)).match(`\n${name} : (\\d+)`)[1]);
    const before = await figure('msgPutTotalTodayNow');
    await backlog('counted', 3);
    expect(await figure('msgPutTotalTodayNow')).toBe(before + 3);
    expect(await figure('commitLogMaxOffset')).toBeGreaterThan(0);
  },
  async statsAll() {
    await backlog('rated', 5);
    await clientsOf(address).consume({ group: 'rated', topic: 'rated' });
    await expect
      .poll(() => mqadmin('statsAll -t rated'))
      .toMatch(/rated rated 0 (?!0\.00)\S+ (?!0\.00)\S+ 5 5/);
  },
  async getBrokerConfig() {
    const printed = await mqadmin(`getBrokerConfig -b ${address}`);
    for (const line of ['brokerName = broker-a', 'fileReservedTime = 48', 'flushDiskType = SYNC_FLUSH'])
      expect(printed).toContain(line);
  },
  async getNamesrvConfig() {
    expect(await mqadmin(`getNamesrvConfig -n ${address}`)).toContain(
      `listenPort = ${address.split(':')[1]}`,
    );
  },
  async exportConfigs() {
    expect(await exported('exportConfigs')).toMatchObject({
      brokerConfigs: { 'broker-a': { maxMessageSize: '4194304', autoCreateTopicEnable: 'true' } },
      clusterScale: { masterBrokerSize: 1 },
    });
  },
  async exportMetadata() {
    expect(await exported('exportMetadata')).toMatchObject({
      topicConfigTable: { shop: { writeQueueNums: 2, perm: 6 } },
      subscriptionGroupTable: { billing: { consumeMessageOrderly: true } },
    });
  },
  async exportMetrics() {
    const { runtimeQuota, runtimeVersion } = (await exported('exportMetrics')).evaluateReport['broker-a'];
    expect(runtimeQuota.groupSize).toBe((await groupNames()).length);
    expect(runtimeVersion.clientInfo).toContain('JAVA%V4_9_8');
  },
};

/** By what the refusal names. `@` is the broker's address. */
const REFUSED = {
  'changing settings': ['updateBrokerConfig -b @ -k a -v b', 'updateNamesrvConfig -n @ -k a -v b'],
  'name server settings': ['updateKvConfig -s a -k b -v c', 'deleteKvConfig -s a -k b'],
  'out of the routes': ['wipeWritePerm -b broker-a', 'addWritePerm -b broker-a'],
  'cleaning its store': ['cleanExpiredCQ -b @', 'deleteExpiredCommitLog -b @', 'cleanUnusedTopic -b @'],
  'pop consumption': ['setConsumeMode -b @ -t shop -g billing -m POP -q 1', `exportPopRecord -b @`],
  'static topics': [`updateStaticTopic ${CLUSTER} -t static -qn 2`],
  'broker containers': ['addBroker -c @ -b broker.conf', 'removeBroker -c @ -b DefaultCluster:broker-a:0'],
  replication: ['haStatus -b @', 'resetMasterFlushOffset -b @ -o 0'],
  controllers: [
    'getSyncStateSet -a @ -b broker-a',
    'getBrokerEpoch -b broker-a',
    'getControllerMetaData -a @',
    'getControllerConfig -a @',
    'updateControllerConfig -a @ -k a -v b',
    'electMaster -a @ -b 1 -bn broker-a -c DefaultCluster',
    'cleanBrokerMetadata -a @ -bn broker-a -c DefaultCluster',
  ],
  'cold data': [
    'getColdDataFlowCtrInfo -b @',
    'updateColdDataFlowCtrGroupConfig -b @ -g billing -v 1',
    'removeColdDataFlowCtrGroupConfig -b @ -g billing',
  ],
  'read-ahead': ['setCommitLogReadAheadMode -b @ -m 0'],
  'managing users': [
    'createUser -b @ -u a -p b',
    'updateUser -b @ -u a -p b',
    'deleteUser -b @ -u a',
    'getUser -b @ -u a',
    'listUser -b @',
    'copyUser -f @ -t @',
  ],
  'managing ACLs': [
    'createAcl -b @ -s User:a -r Topic:shop -a Pub -d Allow',
    'updateAcl -b @ -s User:a -r Topic:shop -a Pub -d Allow',
    'deleteAcl -b @ -s User:a',
    'getAcl -b @ -s User:a',
    'listAcl -b @',
    'copyAcl -f @ -t @',
  ],
  RocksDB: [`rocksDBConfigToJson -b @ -t topics`, `checkRocksdbCqWriteProgress -n @ ${CLUSTER}`],
  'timer engines': ['switchTimerEngine -b @ -e R'],
  'lite topics': ['getBrokerLiteInfo -b @'],
  // These swallow the refusal, and print only that the broker failed.
  '': [
    'getParentTopicInfo -p shop',
    'getLiteTopicInfo -p shop -l a',
    'getLiteClientInfo -p shop -g billing -c a',
    'getLiteGroupInfo -p shop -g billing',
    'triggerLiteDispatch -p shop -g billing',
  ],
};
const refusals = Object.entries(REFUSED).flatMap(([feature, lines]) => lines.map((line) => [line, feature]));

describe('mqadmin', () => {
  for (const [subcommand, check] of Object.entries(WORKING)) test(subcommand, check);

  test.for(refusals)('%s is refused', async ([commandLine, feature]) => {
    await tools.writeFile('broker.conf', '');
    expect(await tools.unchecked(commandLine!.replaceAll('@', address))).toMatch(
      new RegExp(feature ? `ordermq does not .*${feature}` : 'broker-a]? error'),
    );
  });

  test('its reads have created no group', async () => {
    await mqadmin('printMsg -t shop');
    expect(await groupNames()).not.toContain('TOOLS_CONSUMER');
  });

  test('the manual has each subcommand once, under what these tests show of it', async () => {
    const manual = await readFile(new URL('../../../docs/rocketmq-tools.md', import.meta.url), 'utf8');
    const all = await tools.subcommands();
    const under = (heading) => {
      const [section] = manual.split(`### ${heading}\n`)[1]!.split('\n#');
      const firstCells = section!.match(/^\| `[^|]+/gm)!.join();
      return [...firstCells.matchAll(/`(\w+)`/g)].map(([, name]) => name).sort();
    };
    const [working, refused, inapplicable] = ['What works', 'Refused', 'Not applicable'].map(under);
    expect(working).toEqual(Object.keys(WORKING).sort());
    expect(refused).toEqual(refusals.map(([line]) => line!.split(' ')[0]).sort());
    expect([...working!, ...refused!, ...inapplicable!].sort()).toEqual(all.sort());
    expect(working!.length).toBeGreaterThanOrEqual(40);
  });
});

describe("rocketmq-dashboard's calls", () => {
  const names = { topic: 'shop', group: 'billing' };

  test('the topic page', async () => {
    expect(await tools.dashboard('topic', names)).toEqual({
      isListed: true,
      isSystem: false,
      type: 'FIFO',
      queues: 2,
      messages: 6,
      groups: ['billing'],
    });
  });

  test('the consumer page', async () => {
    const id = await billingId();
    expect(await tools.dashboard('consumer', names)).toMatchObject({
      isFifo: true,
      lag: 0,
      model: 'CLUSTERING',
      holders: { 'shop 0': id, 'shop 1': id },
    });
  });

  test('the message page', async () => {
    expect(await tools.dashboard('message', { ...names, key: 'order-4' })).toEqual({
      listed: [0, 2, 4, 1, 3, 5].map((n) => `body-${n}`),
      opened: 'body-4',
      track: 'CONSUMED',
      resent: 'CR_SUCCESS',
    });
    await expect.poll(() => billing.handled.slice(6).map(({ body }) => body)).toEqual(['body-4']);
    expect(await committed('billing')).toEqual([3, 3]);
  });
});
