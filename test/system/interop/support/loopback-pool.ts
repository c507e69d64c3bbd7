import { fork } from 'node:child_process';
import { ForksPoolWorker, type PoolRunnerInitializer } from 'vitest/node';
import { LOOPBACK_UP } from './network-namespace.ts';

class LoopbackWorker extends ForksPoolWorker {
  override readonly name = 'loopback';

  override start(): Promise<void> {
    const unshared = ['-rn', 'sh', '-c', `${LOOPBACK_UP} && exec "$@"`, 'sh', process.execPath];
    // Vitest has no option for the program to fork, but it keeps a process that is there already.
    this['_fork'] ??= fork(this.entrypoint, [], {
      execPath: 'unshare',
      execArgv: [...unshared, ...this.execArgv],
      env: this.env,
      stdio: 'pipe',
      serialization: 'advanced',
    });
    return super.start();
  }
}

/** Runs each test file, and so all that it starts, in a network namespace that has nothing but loopback. */
export const loopbackPool: PoolRunnerInitializer = {
  name: 'loopback',
  createPoolWorker: (options) => new LoopbackWorker(options),
};
