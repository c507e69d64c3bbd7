#!/usr/bin/env node
// SIGHUP must not end a broker whose code is still loading. By the next turn of the event loop `serve` has a
// handler of its own, and any other command ends with its terminal as usual.
const ignore = (): void => {};
process.on('SIGHUP', ignore);
const { run } = await import('./program.ts');
setImmediate(() => process.off('SIGHUP', ignore));

void run(process.argv.slice(2)).then((status) => (process.exitCode = status));
