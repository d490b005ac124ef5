#define PIXELS (GRID * GRID)
#define PADDED (GRID + 2 * SPATIAL_RADIUS)
#define FAR 10000  // the padding outside the image, far from every real colour
#define BIAS 128   // no channel value, and no step of a pixel, is below -BIAS
#define NO_CHOICE 0x7fffffff
#define LARGE (-1)  // the choice of a segment that need not merge: below every offer, so that none replaces it

// Returns sum / count, with halves rounded up. The bias is needed because division rounds towards zero.
__device__ inline int rounded_mean(int sum, int count) {
    return (2 * (sum + BIAS * count) + count) / (2 * count) - BIAS;
}

// Converts the mean of each BLOCK x BLOCK square of pixels to CIELAB, with one thread block per row of the grid.
KERNEL(GRID) colours(const uint8* pixels, float* out) {
    const uint8* corner = own(pixels, SIDE * SIDE * 3) + (blockIdx.y * SIDE + threadIdx.x) * BLOCK * 3;
    float linear[3], curved[3];
    for (int channel = 0; channel < 3; channel++) {
        int sum = 0;
        for (int y = 0; y < BLOCK; y++)
            for (int x = 0; x < BLOCK; x++) sum += corner[(y * SIDE + x) * 3 + channel];
        float value = sum / (255.0f * BLOCK * BLOCK);
        linear[channel] = value > 0.04045f ? powf((value + 0.055f) / 1.055f, 2.4f) : value / 12.92f;
    }
    for (int axis = 0; axis < 3; axis++) {
        float value = linear[0] * XYZ[axis][0] + linear[1] * XYZ[axis][1] + linear[2] * XYZ[axis][2];
        curved[axis] = value > 0.008856f ? cbrtf(value) : value * 7.787f + 4.0f / 29;
    }
    float* lab = own(out, 3 * PIXELS) + blockIdx.y * GRID + threadIdx.x;
    lab[0] = floorf(116 * curved[1] - 15.5f);
    lab[PIXELS] = floorf(500 * (curved[0] - curved[1]) + 0.5f);
    lab[2 * PIXELS] = floorf(200 * (curved[1] - curved[2]) + 0.5f);
}

// Aligned, so that one load from shared memory fetches all three channels.
struct alignas(8) Colour {
    int16 light, a, b, unused;
};

// Finds each pixel's mode, with one block per image, which it keeps in shared memory.
KERNEL(512) modes(const float* colours, float* out) {
    __shared__ Colour image[PADDED][PADDED];
    colours = own(colours, 3 * PIXELS);
    out = own(out, 3 * PIXELS);
    EACH(i, PADDED * PADDED) {
        int y = i / PADDED - SPATIAL_RADIUS, x = i % PADDED - SPATIAL_RADIUS, offset = y * GRID + x;
        Colour colour = {FAR, FAR, FAR, 0};
        if (y >= 0 && y < GRID && x >= 0 && x < GRID)
            colour = {(int16)colours[offset], (int16)colours[PIXELS + offset], (int16)colours[2 * PIXELS + offset], 0};
        image[i / PADDED][i % PADDED] = colour;
    }
    __syncthreads();
    EACH(pixel, PIXELS) {
        int y = pixel / GRID + SPATIAL_RADIUS, x = pixel % GRID + SPATIAL_RADIUS;
        int light = image[y][x].light, a = image[y][x].a, b = image[y][x].b;
        for (int step = 0; step < STEPS; step++) {
            int members = 0, to_y = 0, to_x = 0, to_light = 0, to_a = 0, to_b = 0;
            for (int dy = -SPATIAL_RADIUS; dy <= SPATIAL_RADIUS; dy++) {
                for (int dx = -SPATIAL_RADIUS; dx <= SPATIAL_RADIUS; dx++) {
                    Colour other = image[y + dy][x + dx];
                    int d_light = other.light - light, d_a = other.a - a, d_b = other.b - b;
                    if (d_light * d_light + d_a * d_a + d_b * d_b <= COLOUR_RADIUS * COLOUR_RADIUS)
                        members++, to_y += dy, to_x += dx, to_light += d_light, to_a += d_a, to_b += d_b;
                }
            }
            if (!members) break;
            to_y = rounded_mean(to_y, members), to_x = rounded_mean(to_x, members);
            to_light = rounded_mean(to_light, members);
            to_a = rounded_mean(to_a, members), to_b = rounded_mean(to_b, members);
            if (!(to_y | to_x | to_light | to_a | to_b)) break;
            y += to_y, x += to_x, light += to_light, a += to_a, b += to_b;
        }
        out[pixel] = light, out[PIXELS + pixel] = a, out[2 * PIXELS + pixel] = b;
    }
}

// Union-find without locks. A parent is always lower than its child, so a root is its segment's first pixel.
__device__ inline int root_of(const volatile int* parent, int label) {
    for (int above = parent[label]; above != label; above = parent[label]) label = above;
    return label;
}

__device__ inline void join(int* parent, int a, int b) {
    while (true) {
        a = root_of(parent, a), b = root_of(parent, b);
        // The swap fails if another thread has given the higher root a parent meanwhile.
        if (a == b || atomicCAS(parent + max(a, b), max(a, b), min(a, b)) == max(a, b)) return;
    }
}

// Returns the left neighbour for side 0 and the upper one for side 1, or a negative number if there is none.
__device__ inline int neighbour(int pixel, int side) {
    return side ? pixel - GRID : pixel % GRID ? pixel - 1 : -1;
}

__device__ inline int distance(const signed char (*mean)[PIXELS], int a, int b) {
    int sum = 0;
    for (int channel = 0; channel < 3; channel++) {
        int gap = mean[channel][a] - mean[channel][b];
        sum += gap * gap;
    }
    return sum;
}

// Finds every pixel's root, and adds the sums of former roots to the root's.
__device__ inline void settle(const int* parent, int* roots, int* sums, int* area) {
    EACH(pixel, PIXELS) {
        int root = roots[pixel] = root_of(parent, pixel);
        if (root == pixel || !area[pixel]) continue;
        for (int offset = 0; offset < 3 * PIXELS; offset += PIXELS)
            atomicAdd(sums + offset + root, sums[offset + pixel]);
        atomicAdd(area + root, area[pixel]);
        area[pixel] = 0;
    }
}

// Ranks the final segments by area, and writes the mask and boxes of the largest. `rank` is scratch memory.
static __device__ void paint(const int* parent, const int* area, int* rank, uint8* mask, int64* boxes) {
    __shared__ int labels[PIXELS / MIN_AREA], count, corners[KEPT][4];
    if (threadIdx.x == 0) count = 0;
    EACH(i, KEPT * 4) corners[i / 4][i % 4] = i % 4 < 2 ? GRID : 0;
    __syncthreads();
    EACH(pixel, PIXELS) if (parent[pixel] == pixel) labels[atomicAdd(&count, 1)] = pixel;
    __syncthreads();
    EACH(i, count) {
        int label = labels[i], ahead = 0;
        for (int j = 0; j < count; j++) ahead += area[labels[j]] * PIXELS - labels[j] > area[label] * PIXELS - label;
        rank[label] = min(ahead, KEPT);
    }
    __syncthreads();
    EACH(pixel, PIXELS) {
        int position = mask[pixel] = rank[parent[pixel]], y = pixel / GRID, x = pixel % GRID;
        if (position == KEPT) continue;
        // The two ends of each run are enough, and keep the atomics few.
        if (x == 0 || parent[pixel - 1] != parent[pixel])
            atomicMin(&corners[position][0], x), atomicMin(&corners[position][1], y);
        if (x == GRID - 1 || parent[pixel + 1] != parent[pixel])
            atomicMax(&corners[position][2], x + 1), atomicMax(&corners[position][3], y + 1);
    }
    __syncthreads();
    EACH(i, KEPT * 4) boxes[i] = i / 4 < count ? corners[i / 4][i % 4] : 0;
}

// Groups the modes into segments, with one block per image. `sums` is scratch memory for the sums of each segment's
// three channels, and its area.
KERNEL(1024) segments(const float* modes, int* sums, uint8* masks, int64* boxes) {
    __shared__ int parent[PIXELS], choice[PIXELS];
    __shared__ signed char mean[3][PIXELS];
    modes = own(modes, 3 * PIXELS);
    sums = own(sums, 4 * PIXELS);
    int* area = sums + 3 * PIXELS;
    EACH(pixel, PIXELS) parent[pixel] = pixel, area[pixel] = 1;
    EACH(i, 3 * PIXELS) mean[i / PIXELS][i % PIXELS] = sums[i] = (int)modes[i];
    __syncthreads();
    EACH(i, 2 * PIXELS) {
        int pixel = i % PIXELS, other = neighbour(pixel, i / PIXELS);
        if (other >= 0 && distance(mean, pixel, other) <= JOIN_RADIUS * JOIN_RADIUS) join(parent, pixel, other);
    }
    while (true) {
        __syncthreads();
        settle(parent, choice, sums, area);
        __syncthreads();
        bool any_small = false;
        EACH(label, PIXELS) {
            parent[label] = choice[label];
            bool small = parent[label] == label && area[label] < MIN_AREA;
            choice[label] = small ? NO_CHOICE : LARGE;
            any_small |= small;
            if (parent[label] != label) continue;
            for (int channel = 0; channel < 3; channel++)
                mean[channel][label] = rounded_mean(sums[channel * PIXELS + label], area[label]);
        }
        if (!__syncthreads_or(any_small)) break;
        EACH(i, 2 * PIXELS) {
            int pixel = i % PIXELS, other = neighbour(pixel, i / PIXELS);
            if (other < 0 || parent[pixel] == parent[other]) continue;
            int a = parent[pixel], b = parent[other], offer = distance(mean, a, b) * PIXELS;
            atomicMin(choice + a, offer + b), atomicMin(choice + b, offer + a);
        }
        __syncthreads();
        EACH(label, PIXELS) if (choice[label] != LARGE) join(parent, label, choice[label] % PIXELS);
    }
    paint(parent, area, choice, own(masks, PIXELS), own(boxes, KEPT * 4));
}
