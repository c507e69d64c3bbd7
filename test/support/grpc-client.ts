import { createHmac, randomUUID } from 'node:crypto';
import { type CallOptions, type ChannelCredentials, Client, credentials, Metadata } from '@grpc/grpc-js';
import { onTestFinished } from 'vitest';
import { METHODS, type v2 } from '../../src/protocol/grpc/generated/rocketmq.js';
import { type MethodName, pathOf } from '../../src/protocol/grpc/methods.ts';

type Request<Name extends MethodName> = Parameters<(typeof METHODS)[Name]['request']['encode']>[0];
type Response<Name extends MethodName> = InstanceType<(typeof METHODS)[Name]['response']>;

export interface GrpcClientOptions {
  clientId?: string;
  account?: { accessKey: string; secretKey: string };
  /** `true` accepts any certificate, as the Java client does. */
  tls?: true | ChannelCredentials;
  /** In place of the usual ones. `undefined` leaves one out. */
  headers?: Record<string, string | undefined>;
  onFinished?: (cleanUp: () => void) => void;
}

export const DATE = '20260101T000000Z';
export const signatureOf = (secretKey: string, date = DATE) =>
  createHmac('sha1', secretKey).update(date).digest('hex').toUpperCase();
export const authorizationOf = (credential: string, signature: string) =>
  `MQv2-HMAC-SHA1 Credential=${credential}, SignedHeaders=x-mq-date-time, Signature=${signature}`;

/** Speaks RocketMQ's gRPC protocol call by call, on a connection of its own. It is closed after the test. */
export function grpcClient(address: string, options: GrpcClientOptions = {}) {
  const { clientId = `test-${randomUUID()}`, account, tls, onFinished = onTestFinished } = options;
  const security =
    tls === true
      ? credentials.createSsl(null, null, null, { rejectUnauthorized: false })
      : (tls ?? credentials.createInsecure());
  const client = new Client(`ipv4:${address}`, security, {
    'grpc.use_local_subchannel_pool': 1,
    'grpc.enable_http_proxy': 0,
    'grpc.enable_retries': 0,
    'grpc.max_receive_message_length': -1,
    'grpc.initial_reconnect_backoff_ms': 50,
    ...(tls && { 'grpc.ssl_target_name_override': 'localhost' }),
  });
  onFinished(() => client.close());
  const metadata = new Metadata();
  const headers = {
    'x-mq-client-id': clientId,
    'x-mq-language': 'JAVA',
    'x-mq-date-time': DATE,
    authorization: account && authorizationOf(account.accessKey, signatureOf(account.secretKey)),
    ...options.headers,
  };
  for (const [name, value] of Object.entries(headers)) if (value !== undefined) metadata.set(name, value);

  /** A Buffer is sent as it is. */
  function open<Name extends MethodName>(name: Name, callOptions: CallOptions = {}) {
    const { request, response } = METHODS[name];
    return client.makeBidiStreamRequest<Request<Name> | Buffer, Response<Name>>(
      pathOf(name),
      (value) => (Buffer.isBuffer(value) ? value : Buffer.from(request.encode(value as never).finish())),
      (bytes) => response.decode(bytes) as Response<Name>,
      metadata.clone(),
      callOptions,
    );
  }

  /** All the replies to one request. It rejects if the call ends with a gRPC error, or is cancelled by `signal`. */
  function stream<Name extends MethodName>(
    name: Name,
    request: Request<Name> | Buffer,
    { signal, ...callOptions }: CallOptions & { signal?: AbortSignal } = {},
  ): Promise<Response<Name>[]> {
    const call = open(name, callOptions);
    signal?.addEventListener('abort', () => call.cancel());
    call.end(request);
    return call.toArray();
  }

  /** Opens a Telemetry stream with these settings. `next()` gives each command, and `undefined` at the end. */
  function telemetry(settings: v2.ISettings, callOptions?: CallOptions) {
    const call = open('Telemetry', callOptions).on('error', () => {});
    onFinished(() => call.cancel());
    const commands = call[Symbol.asyncIterator]();
    call.write({ settings });
    return { call, next: async () => (await commands.next()).value as v2.TelemetryCommand | undefined };
  }

  return {
    clientId,
    open,
    stream,
    telemetry,
    /** The first reply, which for most methods is the only one. */
    call: async <Name extends MethodName>(...args: Parameters<typeof stream<Name>>) =>
      (await stream(...args))[0]!,
    close: () => client.close(),
  };
}
