// Pillow's weights are fixed-point numbers with this many bits after the point.
#define WEIGHT_BITS 22

// A picture's length along one axis: in pixels, and as an `extent` in cells of `block` pixels each.
struct Axis {
    int pixels, block;
    float extent;
};

struct Job {
    int64 start;
    int row, orientation;
    Axis across, down;
    int is_vertical_first;
};

__device__ inline double filter_at(double distance, bool cubic) {
    double x = fabs(distance);
    if (!cubic) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// The cells along one axis that contribute to one output position, and their weights. The filter widens with the scale.
struct Taps {
    int first, count, weights[MAX_TAPS];

    __device__ void set(int position, int side, Axis axis, bool cubic) {
        double scale = (double)axis.extent / side, width = fmax(scale, 1.0), slope = 1 / width, total = 0;
        double centre = (position + 0.5) * scale, reach = cubic ? 2 * width : width;
        first = max((int)(centre - reach + 0.5), 0);
        count = min((int)(centre + reach + 0.5), (axis.pixels + axis.block - 1) / axis.block) - first;
        for (int i = 0; i < count; i++) total += filter_at((first + i - centre + 0.5) * slope, cubic);
        for (int i = 0; i < count; i++) {
            double weight = filter_at((first + i - centre + 0.5) * slope, cubic) / total;
            weights[i] = (int)(weight * (1 << WEIGHT_BITS) + (weight < 0 ? -0.5 : 0.5));
        }
    }
};

__device__ inline int channel_of(int pixel, int channel) { return pixel >> 8 * channel & 255; }

__device__ inline int rounded_byte(int sum) { return clamped((sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS, 256); }

// Returns the mean of a cell's pixels. As in Pillow, it multiplies by a rounded reciprocal instead of dividing.
__device__ inline int cell_at(const int* pixels, Axis across, Axis down, int column, int row) {
    if (across.block * down.block == 1) return pixels[row * across.pixels + column];
    int left = column * across.block, right = min(left + across.block, across.pixels);
    int top = row * down.block, bottom = min(top + down.block, down.pixels), mean = 0;
    unsigned area = (right - left) * (bottom - top), reciprocal = 16777216.0f / area;
    for (int channel = 0; channel < 3; channel++) {
        unsigned total = area / 2;
        for (int y = top; y < bottom; y++)
            for (int x = left; x < right; x++) total += channel_of(pixels[y * across.pixels + x], channel);
        mean |= total * reciprocal >> 24 << 8 * channel;
    }
    return mean;
}

// blockIdx.x is the picture, blockIdx.y is a tile of its square, and each thread computes one pixel. Neighbouring
// threads read neighbouring cells of the stored picture, whatever its orientation.
KERNEL(THREADS) squares(const uint8* jobs, const int* pixels, uint8* out, int side, int filter) {
    __shared__ Taps columns[TILE], rows[TILE];
    const Job job = ((const Job*)jobs)[blockIdx.x];
    int tiles = (side + TILE - 1) / TILE, left = blockIdx.y % tiles * TILE, top = blockIdx.y / tiles * TILE;
    int i = threadIdx.x % TILE, j = threadIdx.x / TILE, x = left + i, y = top + j;
    if (j < 2) {
        int position = min((j ? top : left) + i, side - 1);
        (j ? rows : columns)[i].set(position, side, j ? job.down : job.across, filter == BICUBIC);
    }
    __syncthreads();
    if (x >= side || y >= side) return;

    const Taps &inner = job.is_vertical_first ? rows[j] : columns[i], &outer = job.is_vertical_first ? columns[i] : rows[j];
    int sums[3] = {};
    for (int v = 0; v < outer.count; v++) {
        int line[3] = {};
        for (int u = 0; u < inner.count; u++) {
            int column = job.is_vertical_first ? outer.first + v : inner.first + u;
            int row = job.is_vertical_first ? inner.first + u : outer.first + v;
            int cell = cell_at(pixels + job.start, job.across, job.down, column, row);
            for (int channel = 0; channel < 3; channel++) line[channel] += inner.weights[u] * channel_of(cell, channel);
        }
        for (int channel = 0; channel < 3; channel++) sums[channel] += outer.weights[v] * rounded_byte(line[channel]);
    }

    // EXIF orientations from 5 up transpose the image. The output is then flipped horizontally for 2, 3, 6 and 7, and
    // vertically for 3, 4, 7 and 8.
    int upright_y = job.orientation < 5 ? y : x, upright_x = job.orientation < 5 ? x : y;
    if (job.orientation % 4 >= 2) upright_x = side - 1 - upright_x;
    if ((job.orientation - 1) % 4 >= 2) upright_y = side - 1 - upright_y;
    uint8* pixel = out + (((int64)job.row * side + upright_y) * side + upright_x) * 3;
    for (int channel = 0; channel < 3; channel++) pixel[channel] = rounded_byte(sums[channel]);
}
