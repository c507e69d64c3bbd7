// What shares the log with the topic that is judged, and does not stay: a topic of clicks, and a group that expires.
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import type { Request } from '../../../src/client/transport/connection.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import type { Cast } from './cast.ts';
import { CLICKS, TOPIC } from './plan.ts';
import { world } from './world/world.ts';

const VISITOR = 'visitor';

export async function click(cast: Cast): Promise<void> {
  const { random } = world;
  if (random.chance(0.2))
    await cast.operate((admin) => admin.configureTopic(CLICKS, { retentionMs: random.pick([1, 300, null]) }));
  const body = Buffer.alloc(random.pick([100, 3000]), 'click ');
  await ask(cast, { code: RequestCode.sendCompact, fields: { b: CLICKS, e: 0 }, body });
}

/** Commits an offset, as a stock pull consumer does that is never a member, or takes that group off the topic. */
export async function visit(cast: Cast): Promise<void> {
  const { history, plan } = cast;
  if (world.random.chance(0.1)) {
    await cast.operate((admin) => admin.unsubscribe({ group: VISITOR, topic: TOPIC }));
    return;
  }
  await cast.operate((admin) => admin.configureGroup(VISITOR, { expireAfterMs: plan.expireAfterMs }));
  const fields = { consumerGroup: VISITOR, topic: TOPIC, queueId: 0, commitOffset: 0 };
  const calledAtMs = world.nowMs;
  if (await ask(cast, { code: RequestCode.commitOffset, fields }))
    history.visits.push({ group: VISITOR, calledAtMs, answeredAt: history.now() });
}

function ask(cast: Cast, request: Request): Promise<unknown> {
  return cast.operate(async () => {
    const remoting = new RemotingClient({ nameServer: cast.brokers.nameServer });
    return remoting.askNameServer(request).finally(() => remoting.close());
  });
}
