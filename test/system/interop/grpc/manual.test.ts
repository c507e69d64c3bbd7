// The Java and Python programs of docs/grpc.md, as a reader would paste them. The namespace has their port free.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { temporaryFolder, testBroker } from '../../../support/broker.ts';
import { clientsOf } from '../../../support/clients.ts';
import { CODE_BLOCK, MANUAL } from '../../../support/manual.ts';
import { grpcPython, JAVA_CLIENT, PYTHON_CLIENT, startScript } from '../support/grpc-programs.ts';
import { startJava } from '../support/java.ts';
import { classPath } from '../support/maven.ts';

const PAGE = MANUAL['docs/grpc.md'];

const READERS = [
  {
    language: 'java',
    file: 'Billing.java',
    dependency: JAVA_CLIENT,
    run: async (path) => startJava({ classPath: await classPath([JAVA_CLIENT]), mainClass: path }),
  },
  {
    language: 'python',
    file: 'billing.py',
    dependency: PYTHON_CLIENT,
    run: async (path) => startScript(await grpcPython(), path),
  },
];

test.for(READERS)(
  '$file sends an order, and goes on consuming',
  async ({ language, file, dependency, run }) => {
    expect(PAGE).toContain(dependency);
    const programs = [...PAGE.matchAll(CODE_BLOCK)].filter((block) => block[1] === language);
    expect(programs).toHaveLength(1);
    const path = join(await temporaryFolder(), file);
    await writeFile(path, programs[0][2]);

    const { producer, progress } = clientsOf((await testBroker({ port: 9876 })).address);
    const child = await run(path);
    onTestFinished(() => child.kill());
    expect(await child.waitForLines(/^order-/, 3)).toEqual([
      'order-17 created',
      'order-17 paid',
      'order-17 completed',
    ]);
    const next = child.waitForLine(/^order-/);
    await producer.send({ topic: 'orders', key: 'order-17', body: 'refunded' });
    expect(await next).toBe('order-17 refunded');
    await expect.poll(async () => (await progress('billing')).lag).toBe(0);
  },
);
