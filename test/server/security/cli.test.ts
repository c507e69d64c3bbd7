import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { run, start, testFolder } from '../../cli/run.ts';
import { writeCertificates } from '../../support/certificates.ts';

const ACCOUNT = { accessKey: 'root', secretKey: 'correct horse', admin: true };
const CREDENTIALS = { ORDERMQ_ACCESS_KEY: 'root', ORDERMQ_SECRET_KEY: 'correct horse' };

test('a broker takes accounts and TLS from its file, and a command from its environment', async () => {
  const dir = await testFolder();
  const { caFile } = await writeCertificates(dir);
  const config = { port: 0, dataDir: 'data', accounts: [ACCOUNT], tlsCert: 'cert.pem', tlsKey: 'key.pem' };
  await writeFile(join(dir, 'ordermq.json'), JSON.stringify(config));
  const { output } = start(['serve', '--json', '--config', join(dir, 'ordermq.json')], {
    env: { ...CREDENTIALS, ORDERMQ_HTTP_PORT: '0' },
  });
  await expect.poll(() => output.stdout, { timeout: 50_000 }).toContain('\n');
  const list = (args, env) =>
    run(['topic', 'list', '-n', JSON.parse(output.stdout).address, ...args], { env });

  const outcomes = await Promise.all([
    list(['--tls-ca', caFile], CREDENTIALS),
    list([], { ORDERMQ_TLS_CA: caFile }),
    list([], { ...CREDENTIALS, ORDERMQ_TLS: 'true' }),
  ]);
  expect(outcomes).toMatchObject([
    { status: 0 },
    { status: 1, stderr: expect.stringContaining('requires credentials') },
    { status: 1, stderr: expect.stringMatching(/unable to verify.*--tls-ca/) },
  ]);
  expect(output.stderr).not.toMatch(/horse|ORDERMQ_SECRET_KEY/);
});

// Each stops before it listens.
test.for([
  [['serve', '--tls'], /A broker takes --tls-cert/],
  [['serve', '--accounts', JSON.stringify([ACCOUNT])], /the name of a file/],
] as const)('%j is wrong usage', async ([args, problem]) => {
  const { status, stderr } = await run([...args, '--port', '0'], { cwd: await testFolder() });
  expect([status, stderr]).toEqual([2, expect.stringMatching(problem)]);
  expect(stderr).not.toContain('horse');
});
