import { Agent } from 'node:http';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ACTIONS } from '../../../src/server/http/api.ts';
import { ROUTES } from '../../../src/server/http/routes.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { ACCOUNTS, basic, declinePayments, ROOT, stage, VIEWER } from './stage.ts';

const OPEN_TO_ANYONE = ['/healthz', '/readyz', '/', '/console.js', '/console.css', '/icon.svg'];

/** The status of every route, by path. */
async function walk(http, headers) {
  const statuses = {};
  for (const { method, path } of ROUTES) statuses[path] = (await http(path, { method, headers })).status;
  return statuses;
}

const everyRoute = (statusOf) => Object.fromEntries(ROUTES.map(({ path }) => [path, statusOf(path)]));

test('with accounts, only the health checks and the empty page answer a stranger', async () => {
  const { http } = await stage({ accounts: ACCOUNTS });
  const strangers = [
    {},
    basic({ ...ROOT, secretKey: VIEWER.secretKey }),
    basic({ ...ROOT, accessKey: 'nobody' }),
    basic({ accessKey: '', secretKey: '' }),
    { authorization: 'Basic %%%' },
    { authorization: `Bearer ${VIEWER.secretKey}` },
  ];
  for (const headers of strangers) {
    expect(await walk(http, headers)).toEqual(
      everyRoute((path) => (OPEN_TO_ANYONE.includes(path) ? 200 : 401)),
    );
  }
  expect(Object.values(await walk(http, basic(ROOT)))).not.toContain(401);
});

test('what is not a route is refused, and so is a route by another method', async () => {
  const { http } = await stage();
  for (const path of ['/api', '/api/constructor', '/index.html', '/../../package.json', '/licenses.md']) {
    expect((await http(path)).status, path).toBe(404);
  }
  for (const { method, path } of ROUTES) {
    for (const other of ['GET', 'POST', 'PUT', 'DELETE', 'OPTIONS'].filter((name) => name !== method)) {
      expect((await http(path, { method: other })).status, `${other} ${path}`).toBe(404);
    }
  }
});

test('every route refuses a foreign Host, and a request from another site', async () => {
  const { http } = await stage();
  for (const headers of [
    { host: 'shop.example' },
    { host: 'localhost.shop.example:9877' },
    { host: '127.0.0.1.shop.example' },
    { host: '192.0.2.1' },
    { origin: 'http://shop.example' },
    { origin: 'http://127.0.0.1:1' },
    { origin: 'null' },
    { 'sec-fetch-site': 'cross-site' },
    { 'sec-fetch-site': 'same-site', 'sec-fetch-dest': 'iframe' },
  ]) {
    expect(await walk(http, headers), JSON.stringify(headers)).toEqual(everyRoute(() => 403));
  }
});

test('its own names are served, and another site may link to the page alone', async () => {
  const { http } = await stage({ httpHosts: ['MQ.example'] });
  for (const host of ['localhost:1234', '[::1]:9877', 'mq.example']) {
    expect((await http('/api/overview', { headers: { host, origin: `http://${host}` } })).status).toBe(200);
  }
  const link = { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'document' };
  expect(await walk(http, link)).toEqual(everyRoute((path) => (path === '/' ? 200 : 403)));
});

test('every answer, refusals too, has a strict policy and is not cached', async () => {
  const { http } = await stage();
  const answers = [await http('/nothing'), await http('/', { headers: { host: 'shop.example' } })];
  for (const { method, path } of ROUTES) answers.push(await http(path, { method }));
  for (const { headers } of answers) {
    expect(headers['content-security-policy']).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
    expect(headers['content-security-policy']).not.toMatch(/unsafe|\*/);
    expect(headers).toMatchObject({ 'cache-control': 'no-store', 'x-content-type-options': 'nosniff' });
    expect(headers).not.toHaveProperty('access-control-allow-origin');
  }
});

test('an action takes JSON alone, and not much of it', async () => {
  const { http, post } = await stage();
  const send = (headers, body) => http('/api/purge', { method: 'POST', headers, body });
  const json = { 'content-type': 'application/json' };
  const chunked = { ...json, 'transfer-encoding': 'chunked' };
  expect((await send({ 'content-type': 'text/plain' }, '{"group":"billing"}')).status).toBe(400);
  expect((await send(json, '{"group":')).status).toBe(400);
  expect((await send(chunked, '{"group":"billing","upTo":"none"}')).text).toContain('GROUP_NOT_FOUND');
  expect((await send(chunked, ' '.repeat(20_000))).text).toContain('is over');
  expect((await post('purge', { group: 'g'.repeat(20_000) })).text).toContain('is over');
});

test('an account sees and does through the console only what its rights allow', async () => {
  const { admin, get, post, sendOrder, consume, reaches } = await stage({ accounts: ACCOUNTS });
  await Promise.all([sendOrder('order-1'), sendOrder('order-1', 'salaries')]);
  await Promise.all([consume('billing', declinePayments), consume('payroll', declinePayments)]);
  for (const group of ['billing', 'payroll']) await reaches(group, { lanes: { parked: 1 } });
  const viewer = basic(VIEWER);
  const order = { topic: 'orders', key: 'order-1' };

  expect(JSON.stringify(await get('overview', {}, basic(ROOT)))).toMatch(/salaries.*payroll/);
  for (const [name, fields] of Object.entries({ overview: {}, search: { text: 'order-1' }, key: order })) {
    const answer = JSON.stringify(await get(name, fields, viewer));
    expect(answer).toContain('order-1');
    expect(answer).not.toMatch(/salaries|payroll/);
  }
  expect(await get('key', { ...order, topic: 'salaries' }, viewer)).toMatchObject({ code: 'ACCESS_DENIED' });

  expect(await get('account', {}, viewer)).toEqual({ ...ACCOUNTS[1], admin: false, secretKey: undefined });

  const group = { group: 'billing' };
  const [{ head }] = (await get('key', order, viewer)).standings;
  const actions = {
    retry: { ...order, ...group },
    skip: { ...order, ...group, position: head.position },
    'retry-all': { ...group, topic: 'orders' },
    replay: { ...order, ...group, from: 'first' },
    redrive: { ...group, upTo: 'none' },
    purge: { ...group, upTo: 'none' },
    resize: { topic: 'orders', from: '4', queues: '8' },
    unsubscribe: { ...group, topic: 'salaries' },
  };
  await admin.resetGroup({ ...group, topic: 'salaries', to: 'first' });
  for (const name of Object.keys(ACTIONS)) {
    expect((await post(name, actions[name], viewer)).status, name).toBe(403);
    expect((await post(name, actions[name], basic(ROOT))).status, name).toBe(200);
  }
});

test('with a certificate the port speaks HTTPS alone, whichever address the certificate names', async () => {
  const { ca, settings } = await writeCertificates(await temporaryFolder(), '127.0.0.2');
  const { http } = await stage({ ...settings, accounts: ACCOUNTS });
  const tls = { ca, checkServerIdentity() {} };
  expect(await http('/api/overview', { tls, headers: basic(ROOT) })).toMatchObject({ status: 200 });
  await expect(http('/healthz')).rejects.toMatchObject({ code: 'ECONNRESET' });
});

test('metrics leave out what an account may not see', async () => {
  const { http, sendOrder, consume } = await stage({ accounts: ACCOUNTS });
  await Promise.all([sendOrder('order-1'), sendOrder('pay-1', 'salaries')]);
  await Promise.all([
    consume('billing', declinePayments),
    consume('payroll', () => {}, { topic: 'salaries' }),
  ]);
  const seenBy = async (account) => (await http('/metrics', { headers: basic(account) })).text;
  expect(await seenBy(ROOT)).toMatch(/salaries[^]*payroll/);
  expect(await seenBy(VIEWER)).toMatch(/orders[^]*billing/);
  expect(await seenBy(VIEWER)).not.toMatch(/salaries|payroll/);
  expect((await http('/metrics')).headers['www-authenticate']).toMatch(/^Basic /);
});

test('a wrong log-in is logged once for each connection, and a missing one is not', async () => {
  const lines: string[] = [];
  const spy = vi.spyOn(process.stderr, 'write').mockImplementation((line) => lines.push(String(line)) > 0);
  onTestFinished(() => spy.mockRestore());
  const { http } = await stage({ accounts: ACCOUNTS, logLevel: 'warn' });
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  onTestFinished(() => agent.destroy());
  await http('/api/overview');
  await http('/metrics', { headers: basic(ROOT) });
  const headers = basic({ ...ROOT, secretKey: 'a guess' });
  for (const path of ['/metrics', '/api/overview']) await http(path, { headers, agent });
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([
    { client: expect.stringMatching(/^127\.0\.0\.1:\d+$/), msg: expect.stringMatching(/^Denied an HTTP/) },
  ]);
});

test('no secret reaches the log or an answer', async () => {
  let seen = '';
  const spy = vi.spyOn(process.stderr, 'write').mockImplementation((line) => Boolean((seen += String(line))));
  onTestFinished(() => spy.mockRestore());
  const { http } = await stage({ accounts: ACCOUNTS, logLevel: 'debug' });
  const logins = [ROOT, VIEWER, { accessKey: ROOT.secretKey, secretKey: VIEWER.secretKey }].map(basic);
  for (const headers of logins) {
    for (const { method, path } of ROUTES) {
      const answer = await http(path, { method, headers });
      seen += JSON.stringify(answer);
    }
  }
  expect(seen).toContain('The broker is ready');
  const secrets = [ROOT.secretKey, VIEWER.secretKey, ...logins.map((login) => login.authorization.slice(6))];
  expect(secrets.filter((secret) => seen.includes(secret))).toEqual([]);
});
