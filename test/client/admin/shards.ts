import { once } from 'node:events';
import { createServer } from 'node:net';
import { onTestFinished } from 'vitest';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { encodeFrameHead, FrameFlag, FrameReader } from '../../../src/protocol/remoting/frame.ts';
import { decodeDialect, encodeDialect } from '../../../src/protocol/remoting/json-dialect.ts';
import { testBroker } from '../../support/broker.ts';

/** Separate brokers, and a name server that presents them as the shards of one cluster. */
export async function testShards(names) {
  const shards = await Promise.all(
    names.map(async (name) => {
      const { address } = await testBroker();
      return { name, address, cluster: new RemotingClient({ nameServer: address }) };
    }),
  );
  const server = createServer((socket) => {
    const reader = new FrameReader();
    const reply = async (request) => {
      const response = {
        ...request,
        ...(await answer(shards, request)),
        flag: FrameFlag.response,
        fields: {},
      };
      socket.write(Buffer.concat([encodeFrameHead(response), response.body]));
    };
    socket.on('error', () => {});
    socket.on('data', (chunk) => {
      reader.push(chunk);
      for (let request; (request = reader.next());) reply(request).catch(() => socket.destroy());
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const { cluster } of shards) cluster.close();
  });
  return { nameServer: `127.0.0.1:${server.address().port}`, shards };
}

async function answer(shards, { code, fields }) {
  const brokerDatas = [];
  const queueDatas = [];
  let ordermq;
  for (const { name: brokerName, cluster } of shards) {
    const response = await cluster.askNameServer({ code, fields }, { accept: [ResponseCode.topicUnknown] });
    if (response.code !== ResponseCode.success) continue;
    const body = decodeDialect(response.body);
    brokerDatas.push({ ...Object.values(body.brokerDatas ?? body.brokerAddrTable)[0], brokerName });
    queueDatas.push({ ...body.queueDatas?.[0], brokerName });
    ordermq = body.ordermq;
  }
  const brokerAddrTable = Object.fromEntries(brokerDatas.map((data) => [data.brokerName, data]));
  return {
    code: brokerDatas.length > 0 ? ResponseCode.success : ResponseCode.topicUnknown,
    body: encodeDialect(
      code === RequestCode.route ? { brokerDatas, queueDatas, ordermq } : { brokerAddrTable },
    ),
  };
}
