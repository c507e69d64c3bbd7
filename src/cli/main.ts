#!/usr/bin/env node
import { constants } from 'node:os';

// The kernel drops a signal that a container's first process does not handle, so this stands in for the default.
for (const signal of process.pid === 1 ? (['SIGINT', 'SIGTERM'] as const) : []) {
  process.on(signal, () => {
    if (process.listenerCount(signal) === 1) process.exit(128 + constants.signals[signal]);
  });
}

// SIGHUP must not end a broker whose code is still loading. By the next turn of the event loop `serve` has a
// handler of its own, and any other command ends with its terminal as usual.
const ignore = (): void => {};
process.on('SIGHUP', ignore);
const { run } = await import('./program.ts');
setImmediate(() => process.off('SIGHUP', ignore));

void run(process.argv.slice(2)).then((status) => (process.exitCode = status));
