// How many groups of eight values one thread holds at most.
#define GROUPS (MAX_WIDTH / 8 / ROW_THREADS)

// Returns the sum of `value` over the threads of this thread's row. Each call needs `parts` of its own.
__device__ inline float row_sum(float value, float* parts) {
    parts[threadIdx.x] = value;
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < ROW_THREADS; i++) sum += parts[threadIdx.x / ROW_THREADS * ROW_THREADS + i];
    return sum;
}

// A block takes ROWS rows, which stay in its threads' registers.
KERNEL(THREADS) norm_and_add(bfloat16* stream, const bfloat16* bias, bfloat16* out, int rows, int width, float epsilon) {
    __shared__ float sums[THREADS], squares[THREADS];
    int row = blockIdx.x * ROWS + threadIdx.x / ROW_THREADS, lane = threadIdx.x % ROW_THREADS;
    int groups = row < rows ? width / 8 : 0;
    EightNumbers *own_row = (EightNumbers*)stream + (int64)row * groups, held[GROUPS];
    float sum = 0, square = 0;
#pragma unroll
    for (int i = 0; i < GROUPS; i++)
        if (lane + i * ROW_THREADS < groups) held[i] = own_row[lane + i * ROW_THREADS];
#pragma unroll
    for (int i = 0; i < GROUPS; i++)
        if (lane + i * ROW_THREADS < groups)
            for (int j = 0; j < 8; j++) sum += held[i].values[j];
    float mean = row_sum(sum, sums) / width;
#pragma unroll
    for (int i = 0; i < GROUPS; i++)
        if (lane + i * ROW_THREADS < groups)
            for (int j = 0; j < 8; j++) square += (held[i].values[j] - mean) * (held[i].values[j] - mean);
    float scale = 1 / sqrtf(row_sum(square, squares) / width + epsilon);
#pragma unroll
    for (int i = 0; i < GROUPS; i++) {
        int group = lane + i * ROW_THREADS;
        if (group >= groups) break;
        EightNumbers normalised, added = ((const EightNumbers*)bias)[group];
        for (int j = 0; j < 8; j++) {
            normalised.values[j] = bfloat16::of((held[i].values[j] - mean) * scale);
            added.values[j] = bfloat16::of(held[i].values[j] + added.values[j]);
        }
        ((EightNumbers*)out)[(int64)row * groups + group] = normalised, own_row[group] = added;
    }
}
