import { readdirSync, readFileSync } from 'node:fs';
import { defineConfig } from 'vitest/config';
import { loopbackPool } from './test/system/interop/support/loopback-pool.ts';

const MAIN = {
  include: ['test/**/*.test.ts'],
  exclude: ['test/system/{browser,cluster,interop,package}/**'],
  testTimeout: 60_000,
  hookTimeout: 60_000,
  expect: { poll: { timeout: 20_000, interval: 20 } },
};

/** These replace parts of modules, or the timers, so each needs a process of its own. */
const MOCKING = readdirSync('test', { recursive: true, encoding: 'utf8' })
  .map((file) => `test/${file}`)
  .filter((file) => file.endsWith('.test.ts') && /\bvi\s*\./.test(readFileSync(file, 'utf8')));

const INTEROP = {
  testTimeout: 240_000,
  hookTimeout: 600_000,
  // Stock clients spend most of a scenario waiting for their own timers.
  maxConcurrency: 128,
  expect: { poll: { timeout: 60_000, interval: 100 } },
};

export default defineConfig({
  test: {
    projects: [
      // Loading the source anew for each file would take a quarter of the suite's time.
      { test: { ...MAIN, name: 'main', exclude: [...MAIN.exclude, ...MOCKING], isolate: false } },
      { test: { ...MAIN, name: 'main-mocking', include: MOCKING } },
      {
        test: {
          name: 'browser',
          include: ['test/system/browser/**/*.test.ts'],
          testTimeout: 60_000,
          hookTimeout: 60_000,
          expect: { poll: { timeout: 20_000, interval: 50 } },
        },
      },
      {
        test: {
          name: 'package',
          include: ['test/system/package/**/*.test.ts'],
          testTimeout: 240_000,
          hookTimeout: 900_000,
        },
      },
      {
        test: {
          name: 'interop',
          include: ['test/system/interop/*.test.ts'],
          ...INTEROP,
        },
      },
      {
        test: {
          name: 'interop-grpc',
          include: ['test/system/interop/grpc/*.test.ts'],
          globalSetup: 'test/system/interop/grpc/fetch-peers.ts',
          pool: loopbackPool,
          ...INTEROP,
        },
      },
      {
        test: {
          name: 'cluster',
          include: ['test/system/cluster/**/*.test.ts'],
          testTimeout: 240_000,
          hookTimeout: 600_000,
          expect: { poll: { timeout: 90_000, interval: 100 } },
        },
      },
    ],
    // Tests spend most of their time waiting for sockets and leases.
    maxWorkers: 3,
  },
});
