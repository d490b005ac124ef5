__device__ inline float weight_at(float distance, bool cubic) {
    float x = fabsf(distance);
    if (!cubic) return fmaxf(1 - x, 0.0f);
    if (x < 1) return (1.5f * x - 2.5f) * x * x + 1;
    return x < 2 ? -0.5f * (((x - 5) * x + 8) * x - 4) : 0;
}

__device__ inline float as_byte(float value) { return fminf(fmaxf(floorf(value + 0.5f), 0.0f), 255.0f); }

// The cells of one axis that bear on one place of the square. The filter widens with the scale.
struct Taps {
    int first, end;
    float centre, slope, share;
    bool cubic;

    __device__ Taps(int place, int side, int length, int block, bool cubic) : cubic(cubic) {
        float scale = (float)length / block / side, reach = fmaxf(scale, 1.0f) * (cubic ? 2 : 1), total = 0;
        centre = (place + 0.5f) * scale, slope = 1 / fmaxf(scale, 1.0f), share = 1;
        first = max((int)(centre - reach + 0.5f), 0);
        end = min((int)(centre + reach + 0.5f), (length + block - 1) / block);
        for (int cell = first; cell < end; cell++) total += weight(cell);
        share = 1 / total;
    }

    __device__ float weight(int cell) const { return share * weight_at((cell + 0.5f - centre) * slope, cubic); }
};

// blockIdx.x is the picture, and each thread has one pixel of its square. Neighbouring threads read neighbouring
// cells of the stored picture, whichever way it is turned.
KERNEL(THREADS) squares(const int64* table, uint8* out, int side, int filter) {
    int place = blockIdx.y * THREADS + threadIdx.x;
    if (place >= side * side) return;
    const int64* fields = own(table, FIELDS);
    const uint8* planes = (const uint8*)fields[0];
    int width = fields[1], height = fields[2], wide = fields[3], high = fields[4], orientation = fields[5];
    int y = place / side, x = place % side;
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

    // From 5 on, rows and columns change places. The square's columns then flip for 2, 3, 6 and 7, and its rows
    // for 3, 4, 7 and 8.
    int upright_y = orientation < 5 ? y : x, upright_x = orientation < 5 ? x : y;
    if (orientation % 4 >= 2) upright_x = side - 1 - upright_x;
    if ((orientation - 1) % 4 >= 2) upright_y = side - 1 - upright_y;
    uint8* pixel = out + ((fields[6] * side + upright_y) * side + upright_x) * 3;
    for (int channel = 0; channel < 3; channel++) pixel[channel] = (uint8)as_byte(sums[channel]);
}
