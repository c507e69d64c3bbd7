import type { VNode } from 'preact';
import { useLive } from '../hooks.ts';
import { Badge, Card, Heading, Loaded } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { Text } from '../parts/text.tsx';
import { words } from '../words/words.ts';

const { terms, cluster } = words;

export function ClusterPage(): VNode {
  return (
    <>
      <Heading title={words.pages.cluster} />
      <Loaded live={useLive('cluster')}>
        {(shards) => (
          <Card>
            <Table
              rows={shards}
              idOf={({ name }) => name}
              columns={[
                [terms.shard, ({ name }) => <Text value={name} />],
                [
                  terms.state,
                  ({ address }) => (
                    <Badge tone={address ? 'good' : 'bad'}>
                      {address ? cluster.serving : cluster.noLeader}
                    </Badge>
                  ),
                ],
                [cluster.leader, ({ address }) => address],
              ]}
            />
          </Card>
        )}
      </Loaded>
    </>
  );
}
