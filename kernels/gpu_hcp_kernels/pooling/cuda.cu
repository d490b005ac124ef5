// Weights are added in fixed point, as multiples of 2^-32. Integers give the same sum in any order, so a photo always
// gets the same features.
#define UNIT 4294967296.0f

// Computes each box's pyramid, with one block per box. `bins` starts as zeros, and receives the finest level.
// `row_length` is that of the points' arrays.
KERNEL(256) pyramids(
    const uint8* xs, const uint8* ys, const int16* word, const float* weight, const int64* count, int row_length,
    const int64* boxes, const int64* owner, int levels, int words, uint64* bins, float* out
) {
    __shared__ int column_of[SIDE], row_of[SIDE];  // negative outside the box
    __shared__ uint64 total;
    int grid = 1 << (levels - 1);
    bins = own(bins, grid * grid * words);
    out = own(out, (4 * grid * grid - 1) / 3 * words);
    boxes = own(boxes, 4);
    int left = boxes[0], top = boxes[1], right = boxes[2], bottom = boxes[3];
    EACH(i, SIDE) {
        column_of[i] = i >= left && i < right ? (i - left) * grid / (right - left) : -1;
        row_of[i] = i >= top && i < bottom ? (i - top) * grid / (bottom - top) : -1;
    }
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    int64 first = owner[blockIdx.x] * row_length;
    int used = count[owner[blockIdx.x]];
    uint64 added = 0;
    EACH(i, used) {
        int column = column_of[xs[first + i]], row = row_of[ys[first + i]];
        if (column < 0 || row < 0) continue;
        uint64 amount = weight[first + i] * UNIT;
        int word_id = word[first + i];
        atomicAdd(bins + (row * grid + column) * words + (word_id < words ? word_id : word_id - words), amount);
        added += amount;
    }
    if (added) atomicAdd(&total, added);
    __syncthreads();
    float scale = total ? 1.0f / total : 0;
    for (int cells = 1; cells <= grid; out += cells * cells * words, cells *= 2) {
        int span = grid / cells;
        EACH(i, cells * cells * words) {
            int cell = i / words;
            const uint64* corner = bins + (cell / cells * grid + cell % cells) * span * words + i % words;
            uint64 sum = 0;
            for (int y = 0; y < span; y++)
                for (int x = 0; x < span; x++) sum += corner[(y * grid + x) * words];
            out[i] = sqrtf(sum * scale);
        }
    }
}
