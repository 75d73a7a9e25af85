// libdevice's functions: they come out right only if many instructions are exact to the bit.
template <typename Real> __device__ void evaluate(const Real *x, const Real *y, Real *out)
{
    int t = threadIdx.x, n = blockDim.x;
    out[t] = sin(x[t]);
    out[n + t] = pow(fabs(x[t]), y[t]);
    out[2 * n + t] = lgamma(fabs(y[t]));
    out[3 * n + t] = erf(y[t]);
    out[4 * n + t] = fmod(x[t], y[t]);
}

extern "C" __global__ void maths_f32(const float *x, const float *y, float *out)
{
    evaluate(x, y, out);
}

extern "C" __global__ void maths_f64(const double *x, const double *y, double *out)
{
    evaluate(x, y, out);
}
