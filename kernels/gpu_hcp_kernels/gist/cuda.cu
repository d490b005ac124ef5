// Resizes each box to its crop, with one block per box. The threads divide the crop's cells among them.
KERNEL(256) crops(const uint8* pixels, const int64* boxes, const int64* owner, float* out) {
    const uint8* image = pixels + owner[blockIdx.x] * SIDE * SIDE * 3;
    boxes = own(boxes, 4);
    out = own(out, 3 * CROP * CROP);
    int left = boxes[0], top = boxes[1], width = boxes[2] - left, height = boxes[3] - top;
    EACH(cell, CROP * CROP) {
        int row = cell / CROP, column = cell % CROP, sums[3] = {};
        int y0 = top + row * height / CROP, y1 = top + ((row + 1) * height + CROP - 1) / CROP;
        int x0 = left + column * width / CROP, x1 = left + ((column + 1) * width + CROP - 1) / CROP;
        for (int y = y0; y < y1; y++)
            for (int x = x0; x < x1; x++)
                for (int channel = 0; channel < 3; channel++) sums[channel] += image[(y * SIDE + x) * 3 + channel];
        float scale = 1.0f / (255 * (x1 - x0) * (y1 - y0));
        for (int channel = 0; channel < 3; channel++) out[channel * CROP * CROP + cell] = sums[channel] * scale;
    }
}
