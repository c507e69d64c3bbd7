import type { Admin } from '../../src/client/admin/admin.ts';
import type { LaneSummary } from '../../src/protocol/descriptions.ts';
import type { Machine } from './brokers.ts';
import type { Cast } from './cast.ts';
import type { Client } from './clients.ts';
import { type Fault, type Operation, TOPIC } from './plan.ts';
import { errno, INJECTED } from './world/disk.ts';
import { network, type Socket } from './world/network.ts';
import { sleep, world } from './world/world.ts';

type Disturbance = (cast: Cast) => unknown;

export const FAULTS: Record<Fault, Disturbance> = {
  'power loss': (cast) => crash(cast, { losesPower: true }),
  'broker kill': (cast) => crash(cast, { losesPower: false }),
  'broker restart': (cast) => machineOf(cast).stop(),
  'broker freeze': (cast) => (machineOf(cast).process.frozenUntilMs = world.nowMs + spell(cast)),
  'disk error'(cast) {
    const machine = machineOf(cast);
    atSomeChange(machine, () => {
      // What a failed sync has lost shows only once the cache is gone.
      world.director.after(
        world.random.duration(400),
        () => cast.isCalm || machine.kill({ losesPower: true }),
      );
      throw errno('EIO', INJECTED);
    });
  },
  async 'disk full'(cast) {
    const { disk } = machineOf(cast);
    disk.freeBytes = world.random.pick([0, 500, 3000]);
    await sleep(spell(cast));
    disk.freeBytes = 2 ** 30;
  },
  async 'disk stall'(cast) {
    const { disk } = machineOf(cast);
    disk.latencyMs = 100;
    await sleep(spell(cast));
    disk.latencyMs = cast.plan.diskLatencyMs;
  },
  async 'clock jump'(cast) {
    const machine = machineOf(cast);
    // A message that is delayed while the clock is ahead waits that much longer, so not too far ahead.
    const jumpMs = world.random.pick([-86_400_000, -700, 700, 2000]);
    machine.process.wallOriginMs += jumpMs;
    await sleep(spell(cast));
    machine.process.wallOriginMs -= jumpMs;
  },
  'cut connection': () => onSomeSockets((socket) => socket.process.after(0, () => socket.fail('ECONNRESET'))),
  'lost replies': (cast) =>
    onSomeSockets((socket) => {
      socket.isMute = true;
      socket.process.after(spell(cast), () => socket.fail('ETIMEDOUT'));
      socket.other?.process.after(spell(cast), () => socket.other!.fail('ETIMEDOUT'));
    }),
  'late packets': (cast) => onSomeSockets((socket) => socket.stall(spell(cast))),
  partition(cast) {
    const { process } = world.random.pick([...cast.liveSenders, ...cast.liveReceivers, machineOf(cast)]);
    network.cutOff(process, spell(cast));
  },
  'consumer freeze': (cast) => anyOf(cast.liveReceivers)?.freeze(spell(cast)),
  'consumer kill': (cast) => anyOf(cast.liveReceivers)?.kill(),
  'producer freeze': (cast) => anyOf(cast.liveSenders)?.freeze(spell(cast)),
  'producer kill': (cast) => anyOf(cast.liveSenders)?.kill(),
};

export const OPERATIONS: Record<Operation, Disturbance> = {
  resize: (cast) => cast.operate((admin) => admin.resizeTopic(TOPIC, world.random.integer(1, 6))),
  reset(cast) {
    const { name: group, resetsForward } = world.random.pick(cast.plan.groups);
    const recently = new Date(Date.now() - world.random.integer(0, 500));
    const to = resetsForward ? world.random.pick(['first', 'last', recently] as const) : 'first';
    return cast.operate((admin) => admin.resetGroup({ group, topic: TOPIC, to }));
  },
  'switch ordering'(cast) {
    const group = world.random.pick(cast.plan.groups);
    cast.orderings.set(group, cast.orderings.get(group) === 'key' ? 'queue' : 'key');
    for (const receiver of cast.liveReceivers) if (receiver.group === group) receiver.close();
  },
  'consumer restart': (cast) => anyOf(cast.liveReceivers)?.close(),
  async pause(cast) {
    const receiver = anyOf(cast.liveReceivers);
    receiver?.process.after(0, () => receiver.consumer.pause());
    receiver?.process.after(spell(cast), () => receiver.consumer.resume());
  },
  skip: (cast) =>
    cast.operate(async (admin) => {
      const group = world.random.pick(cast.plan.groups).name;
      const lane = anyOf(await admin.listKeys({ group, topic: TOPIC }));
      if (!lane?.head) return;
      cast.history.pass(group, lane.head.preview!.trimEnd());
      const { skipped } = await admin.skipKey({ ...nameOf(group, lane), position: lane.head.position });
      if (skipped) world.note('skipped', String(lane.head.position));
    }),
  redrive: (cast) =>
    cast.operate((admin) => admin.redriveDeadLetters({ group: world.random.pick(cast.plan.groups).name })),
  inspect: (cast) => cast.operate((admin) => admin.describeGroup(world.random.pick(cast.plan.groups).name)),
};

export async function retryParked(admin: Admin, group: string): Promise<LaneSummary[]> {
  const lanes = await admin.listKeys({ group, topic: TOPIC });
  for (const lane of lanes) if (lane.state === 'parked') await admin.retryKey(nameOf(group, lane));
  return lanes;
}

function nameOf(group: string, { key, queue }: LaneSummary) {
  return queue ? { group, topic: TOPIC, queue } : { group, topic: TOPIC, key };
}

/** How long a fault lasts: mostly less than a lease, and sometimes more than a client's patience. */
function spell(cast: Cast): number {
  const forMs =
    world.random.fraction() * (world.random.chance(0.04) ? 5000 : world.random.pick([100, 600, 1200]));
  cast.troubledUntilMs = Math.max(cast.troubledUntilMs, world.nowMs + forMs);
  return forMs;
}

function crash(cast: Cast, how: { losesPower: boolean }): void {
  const machine = machineOf(cast);
  if (world.random.chance(0.2)) machine.kill(how);
  else atSomeChange(machine, () => machine.kill(how));
}

/** Half of the time it waits for one of the rarer steps: a roll, retention or recovery. */
function atSomeChange({ disk }: Machine, strike: () => void): void {
  const wanted = world.random.chance(0.5) ? /^/ : /^(?:open|remove|rename|sync \/data\/log$)/;
  let remaining: number | undefined;
  disk.beforeChange = (operation) => {
    if (remaining === undefined && wanted.test(operation)) remaining = world.random.integer(0, 5);
    if (remaining === undefined || remaining-- > 0) return;
    disk.beforeChange = undefined;
    world.note('struck', operation);
    strike();
  };
}

function onSomeSockets(strike: (socket: Socket) => void): void {
  for (const socket of network.sockets) if (world.random.chance(0.25)) strike(socket);
}

function machineOf({ brokers }: Cast): Machine {
  return (world.random.chance(0.7) && brokers.leader) || world.random.pick(brokers.machines);
}

function anyOf<Item extends Client | LaneSummary>(items: readonly Item[]): Item | undefined {
  return items.length > 0 ? world.random.pick(items) : undefined;
}
