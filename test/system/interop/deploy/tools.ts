import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Child, outputOf } from '../../../support/child.ts';
import { cached } from '../support/cache.ts';

export const DEPLOY_DIR = fileURLToPath(new URL('../../../../deploy', import.meta.url));

const CONDA_PACKAGES = ['docker-compose=5', 'kubernetes-server=1.34', 'kubernetes-client=1.34', 'etcd=3.4'];

export const run = (command: string, args: string[], options = {}) =>
  outputOf(new Child(command, args, options));

export async function condaProgram(name: 'docker-compose' | 'kube-apiserver' | 'kubectl' | 'etcd') {
  const dir = await cached('deploy-tools', CONDA_PACKAGES, (dir) =>
    run('micromamba', ['create', '-qy', '-p', join(dir, 'env'), '-c', 'conda-forge', ...CONDA_PACKAGES]),
  );
  return join(dir, 'env', 'bin', name);
}

/** Unpacked and not installed, since that would start a Prometheus. Debian 12 has it in the server's package. */
export async function promtool() {
  const dir = await cached('promtool', [], async (cwd) => {
    const download = (name) => run('apt-get', ['download', name], { cwd });
    await download('promtool').catch(() => download('prometheus'));
    await run('dpkg', ['--extract', (await readdir(cwd))[0], '.'], { cwd });
  });
  return join(dir, 'usr', 'bin', 'promtool');
}
