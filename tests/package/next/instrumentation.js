export async function register() {
  if (process.env.NEXT_RUNTIME === 'nodejs') {
    const { connect } = await import('mongo-locked');
    await connect(undefined, { holder: 'registered' });
  }
}
