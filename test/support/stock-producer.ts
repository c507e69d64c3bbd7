import { decodeRecords } from '../../src/protocol/message/record-list.ts';
import { encodeProperties } from '../../src/protocol/message/properties.ts';
import { RequestCode } from '../../src/protocol/remoting/codes.ts';
import { FrameFlag, FrameReader } from '../../src/protocol/remoting/frame.ts';
import { rawClient } from './raw-client.ts';

/** Makes a stock producer's requests on one connection, in the order of the calls. `A1` has the key `A`. */
export function stockProducer(
  address,
  { topic = 'orders', producerGroup = 'checkout', credentials }: Record<string, any> = {},
) {
  const { socket, ask } = rawClient(address, credentials);
  /** What the broker has asked about, each fit to be decided. */
  const checks = [];
  const reader = new FrameReader();
  socket.on('data', (chunk) => {
    reader.push(chunk);
    for (let frame = reader.next(); frame; frame = reader.next()) {
      if (frame.code !== RequestCode.checkTransaction || frame.flag & FrameFlag.response) continue;
      const [message] = decodeRecords(frame.body);
      checks.push({ ...frame.fields, name: message.body.toString(), message });
    }
  });

  const send = (name, properties = {}, fields = {}) => {
    const all = encodeProperties({ __SHARDINGKEY: name[0], UNIQ_KEY: `id-${name.trim()}`, ...properties });
    return ask(RequestCode.send, { topic, queueId: 0, properties: all, ...fields }, Buffer.from(name));
  };
  const begin = (name, properties = {}, fields = {}) =>
    send(name, { TRAN_MSG: 'true', PGROUP: producerGroup, ...properties }, { sysFlag: 4, ...fields });
  /** `'ok'`, or the error's code. */
  const end = async ({ commitLogOffset, tranStateTableOffset }, commitOrRollback) => {
    const fields = { producerGroup, commitLogOffset, tranStateTableOffset, commitOrRollback };
    return (await ask(RequestCode.endTransaction, fields)).fields.errorCode ?? 'ok';
  };

  return {
    socket,
    ask,
    checks,
    send,
    begin,
    end,
    /** Begins a transaction, and gives what decides it. */
    async half(name, properties = {}) {
      const { code, remark, fields } = await begin(name, properties);
      if (code !== 0) throw new Error(remark);
      const commitLogOffset = Number.parseInt(fields.msgId.slice(-16), 16);
      return { commitLogOffset, tranStateTableOffset: Number(fields.queueOffset) };
    },
    commit: (half) => end(half, 8),
    rollBack: (half) => end(half, 12),
    heartbeat: () =>
      ask(
        RequestCode.heartbeat,
        {},
        { clientID: `producer@${socket.localPort}`, producerDataSet: [{ groupName: producerGroup }] },
      ),
    recall: (recallHandle, from = topic) => ask(RequestCode.recallMessage, { topic: from, recallHandle }),
  };
}
