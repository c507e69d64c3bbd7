import ordermq = require('ordermq');
import server = require('ordermq/broker');

void server.startBroker({ port: 0 }).then(async (broker) => {
  const producer = new ordermq.Producer({ nameServer: broker.address });
  const { offset } = await producer.send({ topic: 'orders', body: 'created' });
  console.log(offset, (await import('ordermq')).Producer === ordermq.Producer);
  await producer.close();
  await broker.close();
});
