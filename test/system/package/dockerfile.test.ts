// The Dockerfile's steps without Docker: each stage is a folder, and the base image is this machine.
import { existsSync } from 'node:fs';
import { cp, mkdir, readFile, stat } from 'node:fs/promises';
import { basename, join, posix } from 'node:path';
import { expect, test } from 'vitest';
import { Producer } from '../../../src/index.ts';
import { httpRequest } from '../../server/http/stage.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { Child } from '../../support/child.ts';
import { grpcProducer } from '../../support/grpc-producer.ts';
import { CHECKOUT, ENVIRONMENT, run } from './installs.ts';

/** Gives the last stage. */
async function build(dir: string) {
  const lines = (await readFile(join(CHECKOUT, 'deploy', 'Dockerfile'), 'utf8')).split('\n');
  const context = (await readFile(join(CHECKOUT, '.dockerignore'), 'utf8')).split('\n');
  expect(context).toContain('*');
  const image = {
    root: '',
    workDir: '/',
    env: {} as Record<string, string>,
    user: 'root',
    command: [] as string[],
  };
  const inImage = (path) => join(image.root, posix.resolve(image.workDir, path));
  const steps = {
    FROM: ([, , name = 'last']) => (image.root = join(dir, name)),
    WORKDIR: ([path]) => mkdir(inImage((image.workDir = path)), { recursive: true }),
    RUN: (words) => run(inImage('.'), 'sh', '-c', words.join(' ')),
    async COPY(words) {
      const stage = words.find((word) => word.startsWith('--from='))?.split('=')[1];
      const sources = words.filter((word) => !word.startsWith('--'));
      const target = inImage(sources.pop());
      if (!stage) expect(context).toEqual(expect.arrayContaining(sources.map((path) => `!${path}`)));
      for (const source of sources.map((path) => join(stage ? join(dir, stage) : CHECKOUT, path))) {
        const to = (await stat(source)).isDirectory() ? target : join(target, basename(source));
        await cp(source, to, { recursive: true, verbatimSymlinks: true });
      }
    },
    ENV(pairs) {
      for (const [name, value] of pairs.map((pair) => pair.split('=')))
        image.env[name] = value.replace(/^\//, `${image.root}/`).replace('$PATH', process.env.PATH);
    },
    USER: ([user]) => (image.user = user),
    ENTRYPOINT: (words) => (image.command = JSON.parse(words.join(' '))),
    CMD: (words) => image.command.push(...JSON.parse(words.join(' '))),
    VOLUME: ([path]) => stat(inImage(path)),
    EXPOSE() {},
  };
  for (const [step, ...words] of lines.filter((line) => /^\w/.test(line)).map((line) => line.split(' ')))
    await steps[step](words);
  return { ...image, workDir: inImage('.') };
}

test("the Dockerfile's steps make a broker that is not root's, and opens no port without accounts", async () => {
  const { workDir, env, user, command } = await build(await temporaryFolder());
  expect(user).toMatch(/^[1-9]\d*:[1-9]\d*$/);
  expect(existsSync(join(workDir, 'node_modules', 'typescript'))).toBe(false);
  const options = { cwd: workDir, env: { ...ENVIRONMENT, ...env } };

  // In a network of its own, in case it does start.
  await using open = new Child('unshare', ['-rn', ...command], options);
  expect(await open.exited).toBe(2);
  expect(open.transcript).toContain('Set accounts');

  const onLoopback = ['--host', '127.0.0.1', '--port', '0', '--json'];
  await using broker = new Child(command[0], [...command.slice(1), ...onLoopback], options);
  const { address, httpAddress } = JSON.parse(await broker.waitForLine(/"address"/));
  await using producer = new Producer({ nameServer: address });
  await producer.send({ topic: 'orders', body: 'created' });
  await grpcProducer(address, { tls: true }).send('paid');
  expect((await httpRequest(httpAddress, '/')).status).toBe(200);
  expect((await httpRequest(httpAddress, '/metrics')).text).toContain('messages_total{topic="orders"} 2');
  expect(existsSync(join(env.ORDERMQ_DATA, 'format.json'))).toBe(true);
});
