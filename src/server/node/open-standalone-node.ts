import { howToLeave, readShardMark } from '../../jetstream/shard-mark.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { DataFolder } from '../../store/data-folder.ts';
import { Store } from '../../store/store.ts';
import { yieldToEventLoop } from '../shard/job.ts';
import { replayState, Shard } from '../shard/shard.ts';
import type { NodeParts, RunningNode, UndoSteps } from './node.ts';
import { StandaloneNode } from './standalone-node.ts';

export async function openStandaloneNode(parts: NodeParts, undoSteps: UndoSteps): Promise<RunningNode> {
  const { dataDir, settings, logger, clock, onFailure } = parts;
  const folder = await DataFolder.open(parts.disk, dataDir);
  undoSteps.push(folder.close);
  const mark = await readShardMark(folder);
  if (mark !== undefined) {
    const problem = `The data folder ${dataDir} is a copy of the shard ${quote(mark)} of a cluster`;
    const remedy = `Give the setting nats. To go on without the cluster, ${howToLeave(folder)}`;
    throw new OrderMqError('CONFLICT', `${problem}. ${remedy}`);
  }
  const store = await Store.open(folder, { ...settings, reporter: logger });
  undoSteps.push(() => store.close());

  const shard = new Shard({
    name: settings.shard,
    state: await replayState(store, clock, settings),
    store,
    journal: store,
    clock,
    settings,
    logger,
    onFailure,
  });
  await shard.start();
  // A failure of the log reaches `onFailure`.
  undoSteps.push(() => shard.log.close().catch(() => {}));
  return new RunningStandaloneNode(shard);
}

class RunningStandaloneNode extends StandaloneNode implements RunningNode {
  async start(): Promise<void> {}

  async finishRequests(): Promise<void> {
    const { shard } = this;
    shard.store.giveUpWaiting();
    await shard.stop();
    await shard.log.durable().then(yieldToEventLoop, () => {});
  }
}
