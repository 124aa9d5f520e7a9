// Builds the widget, the Hub's page and the JupyterLab extension from the same sources. `build_frontend.py` runs this.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { build } from 'esbuild';

const common = { bundle: true, format: 'esm', target: 'es2020', loader: { '.svg': 'text' } };

const standalone = {
  ...common,
  minify: true,
  banner: { js: `/*! Includes Preact.\n${readFileSync('node_modules/preact/LICENSE', 'utf8')}*/` },
};

await build({ ...standalone, entryPoints: ['src/widget.tsx'], outdir: '../jupyter_gpushare/widgets/static' });
await build({
  ...standalone,
  entryPoints: { page: 'src/hub/index.tsx' },
  outdir: '../jupyter_gpushare/hub/static/built',
});

await build({ ...common, entryPoints: ['src/lab/index.ts'], outdir: 'lib', packages: 'external' });
const builder = 'node_modules/@jupyter/builder/lib/build-labextension.js';
const core = 'node_modules/@jupyterlab/core-meta/core.package.json';
execFileSync(process.execPath, [builder, '--core-package-file', core, '.'], { encoding: 'utf8' });
