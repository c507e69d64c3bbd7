import { DataFolder } from '../../store/data-folder.ts';
import { Store } from '../../store/store.ts';
import type { Peer } from '../network/peer.ts';
import { breathe } from '../shard/job.ts';
import { replayState, Shard } from '../shard/shard.ts';
import type { NodeParts, RunningNode, UndoSteps } from './node.ts';
import { SoleNode } from './sole-node.ts';

const SHARD_NAME = 'broker-a';

export async function openSoleNode(parts: NodeParts, undoSteps: UndoSteps): Promise<RunningNode> {
  const { dataDir, settings, logger, clock, onFailure } = parts;
  const folder = await DataFolder.open(parts.disk, dataDir);
  undoSteps.push(folder.close);
  const store = await Store.open(folder, { ...settings, reporter: logger });
  undoSteps.push(() => store.close());

  const shard = new Shard({
    name: SHARD_NAME,
    state: await replayState(store, clock, settings),
    store,
    journal: store,
    clock,
    settings,
    logger,
    prompt: (link, group) => (link as Peer).promptRebalance(group),
    onFailure,
  });
  await shard.start();
  // A failure of the log reaches `onFailure`.
  undoSteps.push(() => shard.log.close().catch(() => {}));
  return new RunningSoleNode(shard);
}

class RunningSoleNode extends SoleNode implements RunningNode {
  async start(): Promise<void> {}

  async finishRequests(): Promise<void> {
    const { shard } = this;
    shard.store.giveUpWaiting();
    await shard.stop();
    await shard.log.durable().then(breathe, () => {});
  }
}
