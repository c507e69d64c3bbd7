import { test } from 'vitest';
import { testBroker } from '../../support/broker.ts';
import { CLIENT_VERSIONS } from './support/maven.ts';
import { startScenarioSuite } from './support/scenarios.ts';

test.concurrent.for(CLIENT_VERSIONS)(
  'Java %s traces its messages on a broker that creates no topics',
  async (version, { expect, onTestFinished }) => {
    const broker = await testBroker({ autoCreateTopics: false }, onTestFinished);
    const suite = await startScenarioSuite(version, broker.address);
    onTestFinished(() => suite.close());
    const scenario = (await suite.list()).find(({ id }) => id === 'Traces-traced');
    expect(await suite.run(scenario)).toBe('passed');
  },
);
