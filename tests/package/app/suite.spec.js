const exercise = require('./exercise.cjs');

test('the package works', async () => expect(await exercise()).toBe('works'), 60_000);
