import type { Command } from 'commander';
import type { ShardStatus } from '../../index.ts';
import type { Session } from '../session.ts';

interface Row {
  readonly shard: ShardStatus;
  readonly address?: string | undefined;
  readonly role: string;
  readonly lagBytes?: number;
}

export function addClusterCommands(program: Command, session: Session): void {
  program
    .command('cluster')
    .description('look at a cluster')
    .command('status')
    .description("show each shard's leader, epoch and standbys")
    .action(async () => {
      const shards = await (await session.admin()).clusterStatus();
      await session.output.show(shards, (view) =>
        view.table(
          shards.flatMap(rowsOf),
          {
            shard: ({ shard }) => shard.name,
            epoch: ({ shard }) => shard.epoch,
            broker: ({ address }) => address,
            role: ({ role }) => role,
            'bytes behind': ({ lagBytes }) => lagBytes,
          },
          'There are no shards.',
        ),
      );
    });
}

function rowsOf(shard: ShardStatus): Row[] {
  return [
    { shard, address: shard.leader, role: shard.leader === undefined ? 'no leader' : 'leader' },
    ...shard.standbys.map(({ address, isReady, lagBytes }) => {
      return { shard, address, lagBytes, role: isReady ? 'standby' : 'joining' };
    }),
  ];
}
