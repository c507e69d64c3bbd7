// What an operator does with RocketMQ's tools, and the log keeps.
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import type { Cast } from './cast.ts';
import { TOPIC } from './plan.ts';
import { sleep, world } from './world/world.ts';

/** Its sends are refused, or its deliveries stop, for a while. */
export async function restrictTopic(cast: Cast, forMs: number): Promise<void> {
  const permission = world.random.pick(['read-only', 'write-only'] as const);
  cast.errands++;
  await cast.operate((admin) => admin.configureTopic(TOPIC, { permission }));
  await sleep(forMs);
  // Until it holds: the request above may have been repeated, and its first copy may still be on its way.
  for (let isLifted = false; !isLifted;) {
    await cast.operate((admin) => admin.configureTopic(TOPIC, { permission: 'read-write' }));
    await sleep(Math.max(50, cast.troubledUntilMs - world.nowMs));
    isLifted = (await cast.operate((admin) => admin.describeTopic(TOPIC)))?.permission === 'read-write';
  }
  cast.errands--;
}

/** Creates or configures one of the running groups, or one that has no consumer, which it may also delete. */
export async function manageGroup(cast: Cast): Promise<void> {
  const { random } = world;
  if (random.chance(0.3)) return cast.operate((admin) => admin.deleteGroup('planned'));
  const groupName = random.pick(['planned', random.pick(cast.plan.groups).name]);
  const retry = { maxAttempts: random.pick([undefined, 2]), delayMs: 10, maxDelayMs: 100 };
  if (random.chance(0.4)) return cast.operate((admin) => admin.configureGroup(groupName, { retry }));
  const body = Buffer.from(JSON.stringify({ groupName, consumeMessageOrderly: random.chance(0.5) }));
  await cast.operate(async () => {
    const remoting = new RemotingClient({ nameServer: cast.brokers.nameServer });
    try {
      await remoting.askNameServer({ code: RequestCode.updateGroup, body });
      world.note('group created', groupName);
    } finally {
      remoting.close();
    }
  });
}
