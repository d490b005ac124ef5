#define ROWS (BAND * PATCH + 2 * REACH)
#define COLUMNS (GRID * PATCH + 2 * REACH)
// The row pitch equals GRID modulo the 32 shared-memory banks. Thread t then starts at bank PATCH * t, so a warp has no
// bank conflicts.
#define PITCH (COLUMNS + (GRID - COLUMNS % 32 + 32) % 32)

// Each block handles BAND rows of tiles, which it keeps in shared memory with their surroundings. Each thread keeps its
// own tile in registers.
KERNEL(128) differences(const float* halves, float* out) {
    static_assert(GRID % BAND == 0 && BAND * GRID <= 128, "bands cover the grid, with a thread for each tile");
    __shared__ float band[ROWS * PITCH];
    const float* image = own(halves, HALF * HALF);
    int top = CORNER + blockIdx.y * BAND * PATCH - REACH, left = CORNER - REACH, tile = threadIdx.x;
    EACH(i, ROWS * COLUMNS) {
        int y = i / COLUMNS, x = i % COLUMNS;
        band[y * PITCH + x] = image[mirrored(top + y, HALF) * HALF + mirrored(left + x, HALF)];
    }
    __syncthreads();
    if (tile >= BAND * GRID) return;
    int corner = (REACH + tile / GRID * PATCH) * PITCH + REACH + tile % GRID * PATCH;
    float unshifted[PATCH * PATCH];
#pragma unroll
    for (int i = 0; i < PATCH * PATCH; i++) unshifted[i] = band[corner + i / PATCH * PITCH + i % PATCH];
    out = own(out, GRID * GRID * (BINS + 1)) + (blockIdx.y * BAND * GRID + tile) * (BINS + 1);
    for (int group = 0; group <= BINS; group++) {
        float least = 3e38f, greatest = 0;
        for (int offset = GROUPS[group]; offset < GROUPS[group + 1]; offset++) {
            int shifted = corner + OFFSETS[offset][0] * PITCH + OFFSETS[offset][1];
            float difference = 0;
#pragma unroll
            for (int i = 0; i < PATCH * PATCH; i++) {
                float gap = unshifted[i] - band[shifted + i / PATCH * PITCH + i % PATCH];
                difference += gap * gap;
            }
            least = fminf(least, difference), greatest = fmaxf(greatest, difference);
        }
        out[group] = group < BINS ? least : greatest;
    }
}
