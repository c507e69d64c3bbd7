import { existsSync } from 'node:fs';
import { cp, mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Child, outputOf } from '../../support/child.ts';
import { grpcClient } from '../../support/grpc-client.ts';
import { CODE_BLOCK } from '../../support/manual.ts';
import { CHECKOUT, ENVIRONMENT, install, nodeOf, pack, repositoryIn, run, toolPath } from './installs.ts';

/** The oldest that the package supports, and the newest LTS. */
const NODE_MAJORS = [20, 26];

let root: string;
let tarball: string;
const nodes = new Map<number, string>();

beforeAll(async () => {
  root = await mkdtemp(join(tmpdir(), 'ordermq-package-'));
  tarball = await pack(root);
  const steps = await Promise.allSettled([
    setUpUser('a tarball', '--ignore-scripts', tarball),
    repositoryIn(join(root, 'repository')).then((url) => setUpUser('git', url)),
    ...NODE_MAJORS.map(async (major) => nodes.set(major, await nodeOf(major))),
  ]);
  for (const step of steps) if (step.status === 'rejected') throw step.reason;
});
afterAll(() => rm(root, { recursive: true, force: true }));

/** Installs the package, and compiles a user's programs against its types. */
async function setUpUser(source, ...args) {
  const dir = join(root, source);
  await install(dir, ...args, '@types/node@20');
  await cp(join(CHECKOUT, 'test', 'system', 'package', 'user'), dir, { recursive: true });
  await run(dir, toolPath('tsc'));
}

/** The relative links and images of the Markdown under `dir`, with both ends as paths from there. */
async function linksIn(dir) {
  const paths = await readdir(dir, { recursive: true });
  const links = [];
  for (const page of paths.filter((path) => path.endsWith('.md') && !path.startsWith('node_modules'))) {
    const prose = (await readFile(join(dir, page), 'utf8'))
      .replace(CODE_BLOCK, '')
      .replaceAll(/`[^`\n]*`/g, '');
    for (const [, link] of prose.matchAll(/(?:\]\(|^\[.+\]: +|\b(?:src|href)=")([^\s)"#]+)/gm)) {
      if (!/^\w+:/.test(link)) links.push({ page, target: join(dirname(page), link) });
    }
  }
  return links;
}

test.concurrent('publint and attw find no fault', async () => {
  await Promise.all([
    expect(run(root, toolPath('publint'), 'run', '--strict', tarball)).resolves.toContain('All good'),
    expect(run(root, toolPath('attw'), '--profile', 'esm-only', tarball)).resolves.toContain(
      'ordermq/broker',
    ),
  ]);
});

describe.concurrent.for(['a tarball', 'git'])('installed from %s', (source) => {
  const installed = () => join(root, source, 'node_modules', 'ordermq');

  test('it has the built code, the manual and the licence, and no more', async () => {
    const names = await readdir(installed());
    expect(names.filter((name) => name !== 'node_modules').sort()).toEqual([
      'CHANGELOG.md',
      'CONTRIBUTING.md',
      'LICENSE',
      'README.md',
      'README.zh-CN.md',
      'deploy',
      'dist',
      'docs',
      'examples',
      'package.json',
    ]);
  });

  test('every relative link of its pages leads to a file in it', async () => {
    const links = await linksIn(installed());
    expect(links).toContainEqual({ page: 'README.md', target: 'docs/cli.md' });
    expect(links).toContainEqual({ page: 'CHANGELOG.md', target: 'docs/cluster.md' });
    const isBroken = ({ target }) => target.startsWith('..') || !existsSync(join(installed(), target));
    expect(links.filter(isBroken)).toEqual([]);
  });

  test('the client loads no broker code', async () => {
    const loaded = await run(join(root, source), process.execPath, 'loaded-files.mjs');
    expect(loaded).toContain('ordermq/dist/client/producer/producer.js');
    const brokerCode =
      /ordermq\/dist\/(server|store|core|jetstream|cli)\/|node_modules\/(pino|zod|hono|@grpc|protobufjs|selfsigned|@nats-io|@node-rs|fs-native-extensions|lz4-napi)\//;
    expect(loaded.split('\n').filter((url) => brokerCode.test(url))).toEqual([]);
  });

  describe.for(NODE_MAJORS)('on Node %i', (major) => {
    const start = (command, ...args) => {
      const env = { ...ENVIRONMENT, PATH: dirname(nodes.get(major)!) + delimiter + process.env.PATH };
      return new Child(command, args, { cwd: join(root, source), env });
    };
    const output = (command, ...args) => outputOf(start(command, ...args));

    test('the quick start runs, with import and with require', async () => {
      expect(await output('node', '--version')).toMatch(`v${major}.`);
      expect(await output('node', 'quick-start.mjs')).toBe(
        'order-17 created\norder-17 paid\norder-17 completed',
      );
      expect(await output('node', 'required.cjs')).toBe('0 true');
    });

    test('ordermq serve takes a message, serves the console and gRPC, and stops when told', async ({
      onTestFinished,
    }) => {
      const ordermq = join(root, source, 'node_modules', '.bin', 'ordermq');
      await using serve = start(ordermq, 'serve', '--json', '--port', '0', '--data', `data-${major}`);
      const { address, httpAddress } = JSON.parse(await serve.waitForLine(/"address"/));
      await output(ordermq, 'send', 'orders', 'paid', '--key', 'order-17', '-n', address);
      const consumed = await output(
        ordermq,
        'consume',
        'orders',
        '--group',
        'g',
        '--count',
        '1',
        '--json',
        '-n',
        address,
      );
      expect(JSON.parse(consumed)).toMatchObject({ key: 'order-17', body: 'paid' });
      const textAt = async (path) => (await fetch(`http://${httpAddress}${path}`)).text();
      expect(await textAt('/')).toContain('console.js');
      expect(await textAt('/console.js')).toContain('api/');
      expect(await textAt('/metrics')).toContain('orders');
      const grpc = grpcClient(address, { tls: true, onFinished: onTestFinished });
      expect((await grpc.call('QueryRoute', { topic: { name: 'orders' } })).messageQueues).toHaveLength(1);
      serve.signal('SIGTERM');
      expect(await serve.exited).toBe(0);
    });
  });
});
