#define PLANE (HALF * HALF)
#define SIZE 128  // the length of a descriptor

// Computes one level of the scale space from the one before it, which lies at offset `start` within each image's
// `stride` values of `source`. There is one block per STRIP rows.
KERNEL(256) blur(const float* source, int stride, int start, int level, float* space) {
    __shared__ float down[STRIP][HALF];
    const float *plane = own(source, stride) + start, *taps = TAPS[level];  // from the centre outwards
    int top = blockIdx.y * STRIP, radius = RADII[level];
    EACH(i, STRIP * HALF) {
        int y = top + i / HALF, x = i % HALF;
        float sum = plane[y * HALF + x] * taps[0];
        for (int k = 1; k <= radius; k++)
            sum += (plane[mirrored(y - k, HALF) * HALF + x] + plane[mirrored(y + k, HALF) * HALF + x]) * taps[k];
        down[i / HALF][x] = sum;
    }
    __syncthreads();
    EACH(i, STRIP * HALF) {
        int y = i / HALF, x = i % HALF;
        float sum = down[y][x] * taps[0];
        for (int k = 1; k <= radius; k++)
            sum += (down[y][mirrored(x - k, HALF)] + down[y][mirrored(x + k, HALF)]) * taps[k];
        own(space, LEVELS * PLANE)[level * PLANE + top * HALF + i] = sum;
    }
}

__device__ inline bool within(int offset, int border) {
    int y = offset / HALF % HALF, x = offset % HALF;
    return min(y, x) >= border && max(y, x) < HALF - border;
}

// Computes the scale-normalised determinant of the Hessian, with one block per level. The outermost pixels get no
// response, and BORDER keeps peaks from touching them.
KERNEL(512) hessian(const float* space, float* response) {
    int first = blockIdx.y * PLANE;
    float squared = SIGMAS[blockIdx.y] * SIGMAS[blockIdx.y];
    EACH(offset, PLANE) {
        if (!within(offset, 1)) continue;
        const float* here = own(space, LEVELS * PLANE) + first + offset;
        float xx = here[-1] + here[1] - 2 * *here, yy = here[-HALF] + here[HALF] - 2 * *here;
        float xy = 0.25f * (here[-HALF - 1] + here[HALF + 1] - here[-HALF + 1] - here[HALF - 1]);
        own(response, LEVELS * PLANE)[first + offset] = (xx * yy - xy * xy) * (squared * squared);
    }
}

// Writes the strongest peaks in order, as circular frames, with one block per image. `keys` is scratch memory.
KERNEL(1024) detect(const float* response, uint64* keys, float* frames, int64* count) {
    __shared__ int peak_count;
    response = own(response, LEVELS * PLANE);
    keys = own(keys, (LEVELS - 2) * PLANE);
    if (threadIdx.x == 0) peak_count = 0;
    __syncthreads();
    EACH(i, (LEVELS - 2) * PLANE) {
        int offset = PLANE + i;
        if (!within(offset, BORDER)) continue;
        float strength = response[offset];
        bool peak = strength > THRESHOLD;
        for (int row = 0; row < 9 && peak; row++) {
            const float* near = response + offset + (row % 3 - 1) * PLANE + (row / 3 - 1) * HALF;
            peak = strength >= fmaxf(fmaxf(near[-1], near[0]), near[1]);
        }
        // Positive floats sort as their bits do, and the key's lower half makes the earlier peak win a tie.
        if (peak) keys[atomicAdd(&peak_count, 1)] = (uint64)__float_as_uint(strength) << 32 | ~(unsigned)offset;
    }
    __syncthreads();
    if (threadIdx.x == 0) count[blockIdx.x] = min(peak_count, POINTS);
    EACH(i, peak_count) {
        uint64 key = keys[i];
        int ahead = 0, offset = ~(unsigned)key;
        for (int j = 0; j < peak_count && ahead < POINTS; j++) ahead += keys[j] > key;
        if (ahead == POINTS) continue;
        float* frame = own(frames, POINTS * 6) + ahead * 6;
        frame[0] = offset % HALF, frame[1] = offset / HALF % HALF, frame[2] = offset / PLANE, frame[3] = frame[5] = 1;
    }
}

struct Shape {
    float a, c, d;
};

// The padding column spreads a column's values, and the two patches of a warp, over the shared-memory banks.
typedef float Row[PATCH + 1];

// Samples bilinearly, with the image's border repeated.
__device__ inline float sample(const float* plane, float y, float x) {
    y = fminf(fmaxf(y, 0), HALF - 1), x = fminf(fmaxf(x, 0), HALF - 1);
    int top = min((int)y, HALF - 2), left = min((int)x, HALF - 2);
    const float* p = plane + top * HALF + left;
    float upper = p[0] + (p[1] - p[0]) * (x - left), lower = p[HALF] + (p[HALF + 1] - p[HALF]) * (x - left);
    return upper + (lower - upper) * (y - top);
}

__device__ inline void gradient(const Row* patch, int row, int column, float& gx, float& gy) {
    gx = patch[row][min(column + 1, PATCH - 1)] - patch[row][max(column - 1, 0)];
    gy = patch[min(row + 1, PATCH - 1)][column] - patch[max(row - 1, 0)][column];
}

// Returns the sum of one value from each of a point's threads. Every thread of the block must call it.
__device__ inline float total(float* scratch, float value) {
    __syncthreads();
    scratch[threadIdx.x % PATCH] = value;
    __syncthreads();
    float sum = 0;
    for (int column = 0; column < PATCH; column++) sum += scratch[column];
    return sum;
}

// Does one step of affine adaptation: shape A with second moments M becomes the Cholesky factor of A inv(M) A^T.
__device__ inline Shape adapted(Shape old, const Row* patch, int column, float* scratch) {
    float xx = 0, xy = 0, yy = 0, gx, gy, across = MOMENT_WINDOW[column];
    for (int row = 0; row < PATCH; row++) {
        gradient(patch, row, column, gx, gy);
        float weight = across * MOMENT_WINDOW[row];
        xx += gx * gx * weight, xy += gx * gy * weight, yy += gy * gy * weight;
    }
    xx = total(scratch, xx), xy = total(scratch, xy), yy = total(scratch, yy);
    float root = sqrtf(fmaxf(xx * yy - xy * xy, 1e-30f)), stretch = sqrtf(fmaxf(yy / root, 1e-6f));
    Shape next = {old.a * stretch, old.c * stretch - old.d * xy / root / stretch, old.d / stretch};
    return next.a * next.a + next.c * next.c + next.d * next.d <= MAX_ELONGATION + 1 / MAX_ELONGATION ? next : old;
}

// Computes this column's votes for the histograms, ordered by direction and then by cell row.
__device__ inline void vote(const Row* patch, int column, Row* votes) {
    float sums[32] = {}, gx, gy;
    for (int row = 0; row < PATCH; row++) {
        gradient(patch, row, column, gx, gy);
        float magnitude = sqrtf(gx * gx + gy * gy), angle = turns(gy, gx) * 8;
#pragma unroll
        for (int i = 0; i < 32; i++) {
            float distance = fabsf(angle - i / 4);
            sums[i] += fmaxf(1 - fminf(distance, 8 - distance), 0) * magnitude * CELL_WINDOWS[i % 4][row];
        }
    }
#pragma unroll
    for (int i = 0; i < 32; i++) votes[i][column] = sums[i];
}

// Computes the descriptors, with one block per GROUP points and one thread per column of a patch. `frames` receives the
// adapted shapes.
KERNEL(128) describe(const float* space, const int64* count, float* frames, float* descriptors) {
    static_assert(GROUP * PATCH == 128 && POINTS % GROUP == 0, "the threads cover the points");
    __shared__ Row patches[GROUP][PATCH], all_votes[GROUP][32], all_scratch[GROUP];
    int used = count[blockIdx.x], first = blockIdx.y * GROUP;
    if (first >= used) return;
    int slot = threadIdx.x / PATCH, column = threadIdx.x % PATCH;
    Row *patch = patches[slot], *votes = all_votes[slot];
    // Threads without a point repeat the last one, since they must pass the same barriers.
    float* frame = own(frames, POINTS * 6) + min(first + slot, used - 1) * 6;
    int level = frame[2];
    const float* plane = own(space, LEVELS * PLANE) + (level - 1) * PLANE;
    float x = frame[0], y = frame[1], spacing = SPACING * SIGMAS[level], middle = (PATCH - 1) / 2.0f;
    Shape shape = {1, 0, 1};
    for (int round = 0; round <= ADAPTATIONS; round++) {
        if (round) shape = adapted(shape, patch, column, all_scratch[slot]);
        float across = (column - middle) * spacing;
        for (int row = 0; row < PATCH; row++) {
            float down = (row - middle) * spacing;
            patch[row][column] = sample(plane, across * shape.c + (y + down * shape.d), across * shape.a + x);
        }
        __syncthreads();
    }
    vote(patch, column, votes);
    __syncthreads();
    float values[SIZE / PATCH] = {}, squares = 0, clipped = 0;  // value i is at i * PATCH + column
    for (int k = 0; k < PATCH; k++) {
        float weight = CELL_WINDOWS[column % 4][k];
        for (int i = 0; i < SIZE / PATCH; i++) values[i] += votes[(i * PATCH + column) / 4][k] * weight;
    }
    for (float value : values) squares += value * value;
    float ceiling = CLIP * sqrtf(total(all_scratch[slot], squares));
    for (float value : values) clipped += fminf(value, ceiling);
    float scale = 1 / fmaxf(total(all_scratch[slot], clipped), 1e-30f);
    if (first + slot >= used) return;
    if (column == 0) frame[3] = shape.a, frame[4] = shape.c, frame[5] = shape.d;
    float* descriptor = own(descriptors, POINTS * SIZE) + (first + slot) * SIZE;
    for (int i = 0; i < SIZE / PATCH; i++) descriptor[i * PATCH + column] = sqrtf(fminf(values[i], ceiling) * scale);
}
