#define TILES (SIDE / TILE)
#define WORDS (SIDE * SIDE / 64)  // 64-bit words in a plane of one bit per pixel
#define ROW_WORDS (SIDE / 64)
#define MARGIN (RADIUS + 2)  // the blur's radius, plus one pixel each for Sobel and non-maximum suppression

struct Gradient {
    float x, y;
};

__device__ inline Gradient sobel(const float (*smooth)[TILE + 4], int y, int x) {
    float falling = smooth[y + 1][x + 1] - smooth[y - 1][x - 1];
    float rising = smooth[y - 1][x + 1] - smooth[y + 1][x - 1];
    return {falling + rising + 2 * (smooth[y][x + 1] - smooth[y][x - 1]),
            falling - rising + 2 * (smooth[y + 1][x] - smooth[y - 1][x])};
}

__device__ inline float blurred(const float* centre, int stride) {
    float sum = *centre * TAPS[RADIUS];
    for (int k = 1; k <= RADIUS; k++) sum += (centre[-k * stride] + centre[k * stride]) * TAPS[RADIUS + k];
    return sum;
}

// Computes thinned edges from pixels, with one block per tile. `flags` receives two bit planes for each image: the
// pixels above LOW and those above HIGH. `direction` and `strength` are written only where the first is set.
KERNEL(256) ridges(const uint8* pixels, int* flags, uint8* direction, float* strength) {
    const int span = TILE + 2 * MARGIN;
    __shared__ float grey[span * span], down[(TILE + 4) * span];
    __shared__ float smooth[TILE + 4][TILE + 4], magnitude[TILE + 2][TILE + 2];
    __shared__ unsigned bits[2][TILE];
    const uint8* image = own(pixels, SIDE * SIDE * 3);
    int top = blockIdx.y / TILES * TILE, left = blockIdx.y % TILES * TILE;
    EACH(i, 2 * TILE) bits[i / TILE][i % TILE] = 0;
    EACH(i, span * span) {
        grey[i] = grey_at(image, mirrored(top - MARGIN + i / span, SIDE), mirrored(left - MARGIN + i % span, SIDE));
    }
    __syncthreads();
    // The blur mirrors the image, but Sobel repeats the blurred image's border.
    EACH(i, (TILE + 4) * span) {
        int y = clamped(top - 2 + i / span, SIDE) - top + MARGIN;
        down[i] = blurred(grey + y * span + i % span, span);
    }
    __syncthreads();
    EACH(i, (TILE + 4) * (TILE + 4)) {
        int y = i / (TILE + 4), x = i % (TILE + 4);
        smooth[y][x] = blurred(down + y * span + clamped(left - 2 + x, SIDE) - left + MARGIN, 1);
    }
    __syncthreads();
    EACH(i, (TILE + 2) * (TILE + 2)) {
        int y = i / (TILE + 2), x = i % (TILE + 2);
        bool inside = top + y > 0 && top + y <= SIDE && left + x > 0 && left + x <= SIDE;
        Gradient g = sobel(smooth, y + 1, x + 1);
        magnitude[y][x] = inside ? sqrtf(g.x * g.x + g.y * g.y + 1e-6f) : 0;
    }
    __syncthreads();
    EACH(i, TILE * TILE) {
        int y = i / TILE, x = i % TILE;
        float here = magnitude[y + 1][x + 1];
        if (here <= LOW) continue;
        Gradient g = sobel(smooth, y + 2, x + 2);
        int dy = fabsf(g.y) >= fabsf(g.x) * SLOPE;
        int dx = !dy ? 1 : fabsf(g.x) < fabsf(g.y) * SLOPE ? 0 : g.x * g.y > 0 ? 1 : -1;
        float before = magnitude[y + 1 - dy][x + 1 - dx], after = magnitude[y + 1 + dy][x + 1 + dx];
        // Of two equal pixels across a horizontal or vertical edge, the first is kept.
        if (here <= before || here < after || (here == after && dy && dx)) continue;
        atomicOr(&bits[0][y], 1u << x);
        if (here > HIGH) atomicOr(&bits[1][y], 1u << x);
        int index = (top + y) * SIDE + left + x;
        own(direction, SIDE * SIDE)[index] = (int)(turns(g.y, g.x) * DIRECTIONS + 0.5f) % DIRECTIONS;
        own(strength, SIDE * SIDE)[index] = here;
    }
    __syncthreads();
    EACH(i, 2 * TILE) {
        int plane = i / TILE, y = i % TILE;
        own(flags, 2 * SIDE * TILES)[(plane * SIDE + top + y) * TILES + left / TILE] = bits[plane][y];
    }
}

// Applies hysteresis, and then lists the edge pixels in row-major order. There is one block per image, and one thread
// per 64 pixels of a row. The margin of `edge` stays zero.
KERNEL(1024) follow(
    const uint64* flags, const uint8* direction, const float* strength,
    uint8* xs, uint8* ys, int16* word, float* weight, int64* count
) {
    static_assert(WORDS == 1024 && TILE == 32, "a thread holds two tiles' bits");
    __shared__ uint64 edge[SIDE + 2][ROW_WORDS + 2];
    __shared__ int ends[WORDS];
    int self = threadIdx.x, y = self / ROW_WORDS, column = self % ROW_WORDS;
    uint64 ridge = own(flags, 2 * WORDS)[self], accepted = own(flags, 2 * WORDS)[WORDS + self], before;
    EACH(i, (SIDE + 2) * (ROW_WORDS + 2)) edge[i / (ROW_WORDS + 2)][i % (ROW_WORDS + 2)] = 0;
    __syncthreads();
    do {
        edge[y + 1][column + 1] = before = accepted;
        __syncthreads();
        for (int row = y; row < y + 3; row++) {
            uint64 near = edge[row][column + 1];
            accepted |= ridge & (near | near << 1 | near >> 1 | edge[row][column] >> 63 | edge[row][column + 2] << 63);
        }
        while (uint64 more = ridge & ~accepted & (accepted << 1 | accepted >> 1)) accepted |= more;
    } while (__syncthreads_or(accepted != before));

    int end = __popcll(accepted);
    for (int reach = 1; reach < WORDS; reach *= 2) {  // a prefix sum over the threads
        ends[self] = end;
        __syncthreads();
        if (self >= reach) end += ends[self - reach];
        __syncthreads();
    }
    if (self == WORDS - 1) count[blockIdx.x] = end;
    int64 first = (int64)blockIdx.x * SIDE * SIDE, to = first + end - __popcll(accepted);
    for (; accepted; accepted &= accepted - 1, to++) {
        int x = column * 64 + __ffsll(accepted) - 1;
        xs[to] = x, ys[to] = y;
        word[to] = direction[first + y * SIDE + x], weight[to] = strength[first + y * SIDE + x];
    }
}
