// The same scenarios, with the same unmodified clients, on RocketMQ and on ordermq.
import { afterAll, beforeAll, describe, test } from 'vitest';
import { BROKERS } from './support/brokers.ts';
import { listGoScenarios, runGoScenario } from './support/go.ts';
import { listJavaScenarios, startScenarioSuite } from './support/scenarios.ts';
import { startShop } from './support/spring.ts';

const [javaScenarios, goScenarios] = await Promise.all([listJavaScenarios(), listGoScenarios()]);

describe.for(BROKERS)('on $name', ({ isOurs, javaVersions, start }) => {
  let broker;
  beforeAll(async () => {
    broker = await start();
  });
  afterAll(() => broker?.close());

  describe.for(javaVersions)('Java %s', { concurrent: true }, (version) => {
    let suite;
    beforeAll(async () => {
      suite = await startScenarioSuite(version, broker.nameServer);
    });
    afterAll(() => suite?.close());

    for (const scenario of javaScenarios) {
      if (scenario.ordermqOnly && !isOurs) continue;
      if (scenario.needsVersion5 && !version.startsWith('5.')) continue;
      test(scenario.title, async ({ expect }) => {
        expect(await suite.run(scenario)).toBe('passed');
      });
    }
  });

  describe.concurrent('Go', () => {
    test.for(goScenarios)('%s', async (name, { expect }) => {
      expect(await runGoScenario(name, broker.nameServer, broker.address)).toContain(`--- PASS: ${name}`);
    });
  });

  test.concurrent('Spring Boot: syncSendOrderly reaches an orderly listener in order', async ({ expect }) => {
    await using shop = await startShop(broker.nameServer);
    const stepsByOrder = {};
    for (const line of await shop.waitForLines(/^heard /, 30)) {
      const [, order, step] = line.split(' ');
      (stepsByOrder[order] ??= []).push(step);
    }
    expect(Object.values(stepsByOrder)).toEqual(Array(10).fill(['created', 'paid', 'completed']));
  });
});
