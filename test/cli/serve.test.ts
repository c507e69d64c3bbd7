import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Admin, Producer } from '../../src/index.ts';
import { testBrokerProcess } from '../support/broker-process.ts';
import { run, start, testFolder } from './run.ts';

async function serve(args, options) {
  const server = start(['serve', '--json', ...args], options);
  await expect.poll(() => server.output.stdout).toContain('\n');
  return { ...server, ...JSON.parse(server.output.stdout) };
}

function clientsOf({ address: nameServer }) {
  const clients = { admin: new Admin({ nameServer }), producer: new Producer({ nameServer }) };
  onTestFinished(() => Promise.all([clients.admin.close(), clients.producer.close()]));
  return clients;
}

test('keeps its data in ./data, logs to standard error, and ends cleanly on SIGINT', async () => {
  const cwd = await testFolder();
  const { child, ended, address, httpAddress } = await serve(['--port', '0'], { cwd });
  child.kill('SIGINT');
  const { status, stdout, stderr } = await ended;
  expect({ status, stdout }).toEqual({ status: 0, stdout: `${JSON.stringify({ address, httpAddress })}\n` });
  expect(JSON.parse(stderr.split('\n')[0])).toHaveProperty('msg');
  expect(existsSync(join(cwd, 'data'))).toBe(true);
});

test('keeps messages through SIGKILL and SIGTERM, and keeps a second broker out', async () => {
  const broker = await testBrokerProcess();
  const { admin, producer } = clientsOf(broker);
  await producer.send({ topic: 'orders', body: '1' });
  await broker.restart();
  await producer.send({ topic: 'orders', body: '2' });
  await producer.close();

  const second = await run(['serve', '--port', '0', '--data', broker.dataDir]);
  expect(second).toMatchObject({ status: 1, stderr: expect.stringContaining(broker.dataDir) });

  expect(await broker.stop()).toBe(0);
  await broker.restart();
  expect(await admin.listTopics()).toMatchObject([{ name: 'orders', messages: 2 }]);
});

test('flags win over the environment, and that over the file', async () => {
  const config = { dataDir: 'store', port: 1, defaultQueues: 2, retentionMs: '7d', autoCreateTopics: true };
  const dir = await testFolder({ 'config.json': Buffer.from(`\ufeff${JSON.stringify(config)}`, 'utf16le') });
  const env = {
    ORDERMQ_CONFIG: join(dir, 'config.json'),
    ORDERMQ_DEFAULT_QUEUES: '3',
    ORDERMQ_AUTO_CREATE_TOPICS: 'yes',
    ORDERMQ_RETENTON: '1d',
    ORDERMQ_PORT: 'tcp://127.0.0.1:9876',
    ORDERMQ_SERVICE_HOST: '127.0.0.1',
  };
  const server = await serve(['--port', '0', '--no-auto-create-topics', '--log-level', 'silent'], { env });
  const { admin, producer } = clientsOf(server);

  await admin.createTopic('orders');
  expect(await admin.listTopics()).toMatchObject([{ queues: 3 }]);
  await expect(producer.send({ topic: 'other', body: '1' })).rejects.toMatchObject({
    code: 'TOPIC_NOT_FOUND',
  });
  expect(existsSync(join(dir, 'store'))).toBe(true);
  expect(server.output.stderr).toMatch(/^warning: ORDERMQ_RETENTON is not a setting.*\n$/);
});

test.for([
  [['--retenton', '1d'], {}, 'Did you mean --retention?'],
  [['--retention', '72'], {}, 'Expected a duration with its unit'],
  [['--segment-size', '1'], {}, 'segmentBytes (--segment-size)'],
  [[], { ORDERMQ_DISK_LIMIT: 'lots' }, 'ORDERMQ_DISK_LIMIT cannot be "lots"'],
  [[], { ORDERMQ_NATS: 'tcp://127.0.0.1:1' }, 'nats (--nats): expected nats://'],
  [['--nats-password', 'hunter22'], {}, 'set ORDERMQ_NATS_PASSWORD'],
  [['--nats-token=hunter22'], {}, 'set ORDERMQ_NATS_TOKEN'],
  [['--config', 'typo.json'], {}, '"retentonMs" in "typo.json" is not a setting'],
  [['--accounts', 'bare.json'], {}, 'Cannot read the settings in "bare.json": It is not valid JSON\n'],
  [['--config', 'unmarked.json'], {}, 'UTF-16 without a byte order mark'],
  [['--accounts', 'latin1.json'], {}, 'not valid for encoding utf-8'],
  [['--accounts', 'short.json'], {}, 'accounts (--accounts): 0: secretKey'],
])('names a bad setting: %j %j', async ([args, env, problem]) => {
  const cwd = await testFolder({
    'typo.json': '{"retentonMs":1}',
    'bare.json': '[{"secretKey":hunter22}]',
    'unmarked.json': Buffer.from('{}', 'utf16le'),
    'latin1.json': Buffer.from('[{"accessKey":"é","secretKey":"hunter22"}]', 'latin1'),
    'short.json': '[{"accessKey":"a","secretKey":"b"}]',
  });
  const outcome = await run(['serve', '--port', '0'].concat(args), { env, cwd });
  expect(outcome).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining(problem) });
  expect(outcome.stderr).not.toContain('hunter22');
});
