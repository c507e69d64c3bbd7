// Three NATS servers and three brokers on loopback, to try. Their data goes when this ends.
import { BrokerProcess } from '../test/support/broker-process.ts';
import { startNats } from '../test/system/cluster/support/nats.ts';

const interrupted = new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
console.log('Starting. The first run may take a few minutes, to build nats-server with Go.');
await using nats = await startNats(3);
const brokers: BrokerProcess[] = [];
try {
  while (brokers.length < 3)
    brokers.push(await BrokerProcess.start(['--nats', nats.urls, '--nats-monitor', nats.monitors]));
  console.log();
  for (const { url, pid } of nats.servers) console.log(`NATS    ${url}  pid ${pid}`);
  for (const { address, pid } of brokers) console.log(`broker  ${address}  pid ${pid}`);
  console.log(`
In another terminal:

  export NAMESRV_ADDR='${brokers.map(({ address }) => address).join(';')}'
  npx ordermq send orders created --key order-17
  kill -9 ${brokers[0]!.pid}    # The first leader.
  npx ordermq send orders paid --key order-17
  npx ordermq consume orders --group billing --count 2
  npx ordermq cluster status

Ctrl-C stops it all.`);
  await interrupted;
} finally {
  await Promise.all(brokers.map((broker) => broker.close()));
}
