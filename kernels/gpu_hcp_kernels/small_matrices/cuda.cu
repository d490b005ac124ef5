// Each thread owns one column, so a warp's accesses to a row fall in different banks of shared memory.

KERNEL(MAX_SIZE) leading_axes(const float* matrices, float* axes, int size, int count) {
    __shared__ float residual[MAX_SIZE][MAX_SIZE], axis[MAX_SIZE], product[MAX_SIZE];
    const float* matrix = own(matrices, size * size);
    float trace = 1e-30f;
    for (int row = 0; row < size; row++) trace += matrix[row * size + row];
    EACH(column, size)
        for (int row = 0; row < size; row++) residual[row][column] = matrix[row * size + column] / trace;
    __syncthreads();

    for (int number = 0; number < count; number++) {
        int largest = 0;
        for (int row = 1; row < size; row++)
            if (residual[row][row] > residual[largest][largest]) largest = row;
        EACH(column, size) product[column] = residual[largest][column];
        __syncthreads();

        for (int step = 0; step < POWER_STEPS; step++) {
            float squares = 0;
            for (int row = 0; row < size; row++) squares += product[row] * product[row];
            EACH(column, size) axis[column] = product[column] / (sqrtf(squares) + 1e-12f);
            __syncthreads();
            EACH(column, size) {
                float sum = 0;
                for (int row = 0; row < size; row++) sum += axis[row] * residual[row][column];
                product[column] = sum;
            }
            __syncthreads();
        }

        // Project the axis out of the matrix, on both sides.
        float eigenvalue = 0;
        for (int row = 0; row < size; row++) eigenvalue += product[row] * axis[row];
        EACH(column, size) {
            float rest = product[column] - eigenvalue * axis[column];
            for (int row = 0; row < size; row++) residual[row][column] -= product[row] * axis[column] + axis[row] * rest;
            own(axes, count * size)[number * size + column] = axis[column];
        }
        __syncthreads();
    }
}

// Gauss-Jordan elimination, on the matrix with the identity to its right.
KERNEL(MAX_SIZE) inverses(const float* matrices, float* inverted, int size) {
    __shared__ float table[MAX_INVERTED][2 * MAX_INVERTED], factors[MAX_INVERTED];
    const float* matrix = own(matrices, size * size);
    EACH(column, 2 * size)
        for (int row = 0; row < size; row++)
            table[row][column] = column < size ? matrix[row * size + column] : column - size == row;
    __syncthreads();

    for (int pivot = 0; pivot < size; pivot++) {
        EACH(row, size) factors[row] = table[row][pivot];
        __syncthreads();
        EACH(column, 2 * size) {
            float value = table[pivot][column] / factors[pivot];
            for (int row = 0; row < size; row++) table[row][column] -= factors[row] * value;
            table[pivot][column] = value;
        }
        __syncthreads();
    }
    EACH(column, size)
        for (int row = 0; row < size; row++) own(inverted, size * size)[row * size + column] = table[row][size + column];
}
