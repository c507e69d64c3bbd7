import type { VNode } from 'preact';
import type { ShardStatus } from '../../src/model/descriptions.ts';
import { useLive } from '../hooks.ts';
import { Badge, Card, Count, Heading, Loaded, Notice, type Tone } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { Text } from '../parts/text.tsx';
import { words } from '../words/words.ts';

interface Node {
  readonly address: string;
  readonly role: 'leader' | 'standby' | 'catchingUp';
  readonly lagBytes: number;
}

const ROLE_TONES = { leader: 'busy', standby: 'plain', catchingUp: 'warn' } as const;
const { cluster } = words;

export function ClusterPage(): VNode {
  return (
    <>
      <Heading title={words.pages.cluster} />
      <Loaded live={useLive('cluster')}>
        {(shards) => (
          <>
            {shards.every(isSole) && <Notice tone="plain">{cluster.sole}</Notice>}
            {shards.toSorted(worstFirst).map((shard) => (
              <Shard key={shard.name} {...shard} />
            ))}
          </>
        )}
      </Loaded>
    </>
  );
}

function Shard(shard: ShardStatus): VNode {
  const { name, leader, epoch, position, standbys } = shard;
  const nodes: Node[] = standbys.map((node) => ({ ...node, role: node.isReady ? 'standby' : 'catchingUp' }));
  if (leader !== undefined) nodes.unshift({ address: leader, role: 'leader', lagBytes: 0 });
  const [tone, health] = healthOf(shard);
  const summary = (
    <>
      {!isSole(shard) && (
        <span>
          {cluster.epoch} <Count value={epoch} /> ·
        </span>
      )}
      <span>
        {words.terms.position} <Count value={position} />
      </span>
      <Badge tone={tone}>{health}</Badge>
    </>
  );
  return (
    <Card title={<Text value={name} />} aside={summary}>
      {nodes.length > 0 && (
        <Table
          rows={nodes}
          idOf={({ address }) => address}
          columns={[
            {
              title: cluster.role,
              cell: ({ role }) => <Badge tone={ROLE_TONES[role]}>{cluster.roles[role]}</Badge>,
            },
            { title: words.terms.address, value: ({ address }) => address },
            { title: cluster.lagBytes, kind: 'number', value: ({ lagBytes }) => lagBytes },
          ]}
        />
      )}
    </Card>
  );
}

function worstFirst(a: ShardStatus, b: ShardStatus): number {
  const rankOf = (shard: ShardStatus): number => ['bad', 'warn', 'good'].indexOf(healthOf(shard)[0]);
  return rankOf(a) - rankOf(b);
}

function healthOf(shard: ShardStatus): [Tone, string] {
  if (shard.leader === undefined) return ['bad', cluster.noLeader];
  const isCovered = isSole(shard) || shard.standbys.some(({ isReady }) => isReady);
  return isCovered ? ['good', cluster.led] : ['warn', cluster.noStandby];
}

function isSole({ epoch, leader }: ShardStatus): boolean {
  return epoch === 0 && leader !== undefined;
}
