__device__ inline float weight_at(float distance, bool cubic) {
    float x = fabsf(distance);
    if (!cubic) return fmaxf(1 - x, 0.0f);
    if (x < 1) return (1.5f * x - 2.5f) * x * x + 1;
    return x < 2 ? -0.5f * (((x - 5) * x + 8) * x - 4) : 0;
}

__device__ inline float as_byte(float value) { return fminf(fmaxf(floorf(value + 0.5f), 0.0f), 255.0f); }

// The filter's taps along one axis: the cells that contribute to one output position, and their weights. The filter
// widens with the scale.
struct Taps {
    int first, end;
    float centre, slope, normaliser;
    bool cubic;

    __device__ Taps(int position, int side, int length, int block, bool cubic) : cubic(cubic) {
        float scale = (float)length / block / side, reach = fmaxf(scale, 1.0f) * (cubic ? 2 : 1), total = 0;
        centre = (position + 0.5f) * scale, slope = 1 / fmaxf(scale, 1.0f), normaliser = 1;
        first = max((int)(centre - reach + 0.5f), 0);
        end = min((int)(centre + reach + 0.5f), (length + block - 1) / block);
        for (int cell = first; cell < end; cell++) total += weight(cell);
        normaliser = 1 / total;
    }

    __device__ float weight(int cell) const { return normaliser * weight_at((cell + 0.5f - centre) * slope, cubic); }
};

// blockIdx.x is the image, and each thread computes one output pixel. Neighbouring threads read neighbouring cells of
// the stored image, whatever its orientation.
KERNEL(THREADS) squares(const int64* table, uint8* out, int side, int filter) {
    int position = blockIdx.y * THREADS + threadIdx.x;
    if (position >= side * side) return;
    const int64* fields = own(table, FIELDS);
    const uint8* planes = (const uint8*)fields[0];
    int width = fields[1], height = fields[2], wide = fields[3], high = fields[4], orientation = fields[5];
    int y = position / side, x = position % side;
    Taps across(x, side, width, wide, filter == BICUBIC), down(y, side, height, high, filter == BICUBIC);

    float sums[3] = {};
    for (int row = down.first; row < down.end; row++) {
        int top = row * high, bottom = min(top + high, height);
        float line[3] = {};
        for (int column = across.first; column < across.end; column++) {
            int left = column * wide, right = min(left + wide, width);
            float weight = across.weight(column), area = (bottom - top) * (right - left);
            for (int channel = 0; channel < 3; channel++) {
                const uint8* plane = planes + (int64)channel * width * height;
                int total = 0;
                for (int v = top; v < bottom; v++)
                    for (int u = left; u < right; u++) total += plane[v * width + u];
                line[channel] += weight * floorf(total / area + 0.5f);
            }
        }
        float weight = down.weight(row);
        for (int channel = 0; channel < 3; channel++) sums[channel] += weight * as_byte(line[channel]);
    }

    // EXIF orientations from 5 up transpose the image. The output is then flipped horizontally for 2, 3, 6 and 7, and
    // vertically for 3, 4, 7 and 8.
    int upright_y = orientation < 5 ? y : x, upright_x = orientation < 5 ? x : y;
    if (orientation % 4 >= 2) upright_x = side - 1 - upright_x;
    if ((orientation - 1) % 4 >= 2) upright_y = side - 1 - upright_y;
    uint8* pixel = out + ((fields[6] * side + upright_y) * side + upright_x) * 3;
    for (int channel = 0; channel < 3; channel++) pixel[channel] = (uint8)as_byte(sums[channel]);
}
