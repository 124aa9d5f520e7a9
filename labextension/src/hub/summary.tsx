import type { State, Status } from '../api/types';
import { sum, sumReadings } from '../components/collections';
import { Fact } from '../components/common';
import { duration, plural, size } from '../components/format';

export function Summary({ status: { gpus, kernels, queue } }: { status: Status }) {
  const count = (state: State) => kernels.filter(kernel => kernel.state === state).length;
  const longestWait = Math.max(...queue.map(entry => entry.waited_seconds));
  return (
    <dl class="summary">
      <Fact label="Users">
        {new Set(kernels.map(kernel => kernel.user)).size}
        <small>with {plural(kernels.length, 'kernel')}</small>
      </Fact>
      <Fact label="Running cells">
        {count('running') + count('yielding')}
        {count('yielding') > 0 && <small>of which {count('yielding')} yielding</small>}
      </Fact>
      <Fact label="Waiting cells">
        {queue.length}
        {queue.length > 0 && <small>for up to {duration(longestWait)}</small>}
      </Fact>
      <Fact label="GPU memory">
        {size(sumReadings(gpus, gpu => gpu.memory_used))}
        <small>of {size(sumReadings(gpus, gpu => gpu.memory_total))}</small>
      </Fact>
      <Fact label="Parked">
        {size(sum(kernels, kernel => kernel.memory_parked))}
        <small>in host RAM</small>
      </Fact>
    </dl>
  );
}
