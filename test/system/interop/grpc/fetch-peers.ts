import { natsProgram } from '../../cluster/support/nats.ts';
import { grpcClassPath, grpcPython, JAVA_CLIENT } from '../support/grpc-programs.ts';
import { classPath, proxyClassPath, serverClassPath } from '../support/maven.ts';

/** The tests of this folder reach no registry, so what they run is fetched before they start. */
export async function setup(): Promise<void> {
  await Promise.all([
    grpcClassPath(),
    classPath([JAVA_CLIENT]),
    grpcPython(),
    serverClassPath('5.5.0'),
    proxyClassPath(),
    natsProgram(),
  ]);
}
